"""Small tokenizers of each kind, as a model's folder has them, and texts to try them on."""

import functools
import io
import json
import random

import sentencepiece
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

SENTENCE = (
    "the of and to in that is was he for it with as his on be at by had not are but from or have an they "
    "which one you were her all she there would their we him been has when who will more no if out so said "
    "what up its about into than them can only other new some could time these two may then do first any "
    "The In It He 1 27 394 1856 , . ? café naïve"
)
WORDS = SENTENCE.split()
ODD = [
    " ",
    "  ",
    "\n",
    "\t",
    "é",
    "ﬁ",
    "Ａ",
    "日本",
    "😀",
    "<s>",
    "</s>",
    "<unk>",
    "<0x41>",
    "<|endoftext|>",
    "<sep>",
]


def drawn_text(draw, tokens=()):
    """Words, with odd characters and the given tokens between them, with and without spaces."""
    parts = [
        draw.choice([*ODD, *tokens, *tokens]) if draw.random() < 0.3 else draw.choice(WORDS)
        for _ in range(12)
    ]
    return "".join(part + draw.choice([" ", " ", ""]) for part in parts) + draw.choice(WORDS)


def corpus():
    draw = random.Random(0)
    return [" ".join(draw.choices(WORDS, k=12)) for _ in range(400)]


@functools.cache
def sentencepiece_model(kind, is_like_llamas):
    options = {"model_type": kind, "vocab_size": 100, "user_defined_symbols": ["<sep>"], "minloglevel": 2}
    if is_like_llamas:
        options |= {"vocab_size": 356, "byte_fallback": True, "normalization_rule_name": "identity"}
        options |= {"remove_extra_whitespaces": False}
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(corpus()), model_writer=model, hard_vocab_limit=False, num_threads=1, **options
    )
    return model.getvalue()


@functools.cache
def byte_level():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(corpus(), trainers.BpeTrainer(vocab_size=330, initial_alphabet=alphabet))
    tokenizer.add_special_tokens(["<|endoftext|>"])
    return tokenizer.to_str()


@functools.cache
def like_llama2():
    tokenizer = Tokenizer(models.BPE(byte_fallback=True, unk_token="<unk>", fuse_unk=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    specials = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    tokenizer.train_from_iterator(corpus(), trainers.BpeTrainer(vocab_size=380, special_tokens=specials))
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    file = json.loads(tokenizer.to_str())
    del file["added_tokens"][3:]
    return json.dumps(file)


def write_byte_level(folder, draw):
    file = json.loads(byte_level())
    if draw.random() < 0.5:  # a step that GPT2Tokenizer would leave out
        steps = [{"type": "Digits", "individual_digits": True}, file["pre_tokenizer"]]
        file["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
    (folder / "tokenizer.json").write_text(json.dumps(file))
    named_class = draw.choice(["GPT2Tokenizer", "Qwen2Tokenizer", "PreTrainedTokenizerFast"])
    return len(file["model"]["vocab"]) + 1, {"tokenizer_class": named_class, "eos_token": "<|endoftext|>"}


def write_gpt2_files(folder, draw):
    model = json.loads(byte_level())["model"]
    (folder / "vocab.json").write_text(json.dumps(model["vocab"] | {"<|endoftext|>": len(model["vocab"])}))
    (folder / "merges.txt").write_text("".join(f"{left} {right}\n" for left, right in model["merges"]))
    return len(model["vocab"]) + 1, draw.choice([{}, {"tokenizer_class": "GPT2Tokenizer"}])


def llama_settings(draw):
    legacy = draw.choice([{}, {"legacy": True}, {"legacy": False}])
    return {"tokenizer_class": "LlamaTokenizer", "bos_token": "<s>", "eos_token": "</s>"} | legacy


def write_like_llama2(folder, draw):
    (folder / "tokenizer.json").write_text(like_llama2())
    return len(json.loads(like_llama2())["model"]["vocab"]), llama_settings(draw)


def write_sentencepiece(folder, draw):
    model = sentencepiece_model(draw.choice(["bpe", "unigram"]), draw.random() < 0.5)
    (folder / "tokenizer.model").write_bytes(model)
    size = sentencepiece.SentencePieceProcessor(model_proto=model).get_piece_size()
    return size, llama_settings(draw) | {"add_bos_token": draw.random() < 0.7}


WRITERS = [write_byte_level, write_gpt2_files, write_like_llama2, write_sentencepiece]


def list_more_tokens(folder, draw, size, settings):
    """Lists tokens outside the vocabulary's own file. Returns them, and the tokenizer's new size."""
    tokens = ["<|one|>", "<|two|>"]
    place = draw.choice(["nowhere", "by id", "after a gap", "by name", "in a map"])
    if place == "nowhere":
        return [], size
    if place == "by name":
        settings |= {"pad_token": tokens[0], "additional_special_tokens": tokens[1:]}
    elif place == "in a map":
        (folder / "special_tokens_map.json").write_text(json.dumps({"additional_special_tokens": tokens}))
    else:
        size += 3 * (place == "after a gap")
        settings["added_tokens_decoder"] = {
            size + index: {"content": text, "special": index == 0, "normalized": False, "rstrip": index == 1}
            for index, text in enumerate(tokens)
        }
    return tokens, size + 2


def write_tokenizer(writer, folder, draw):
    """Returns the tokens that only the settings list, and the tokenizer's size."""
    folder.mkdir(exist_ok=True)
    size, settings = writer(folder, draw)
    tokens, size = list_more_tokens(folder, draw, size, settings)
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return tokens, size
