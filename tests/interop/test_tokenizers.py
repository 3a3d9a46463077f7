"""Token ids equal those of the tokenizers and SentencePiece libraries, in files that megatron-core reads."""

import json
import random
import shutil
from functools import partial
from pathlib import Path

import pytest
import sentencepiece
import torch
from huggingface_hub import hf_hub_download
from megatron.core.datasets.indexed_dataset import IndexedDataset, IndexedDatasetBuilder
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

SCRIPTS = [
    (0x20, 0x7E),
    (0xA0, 0x24F),
    (0x300, 0x34E),
    (0x391, 0x3A1),
    (0x410, 0x44F),
    (0x5D0, 0x5EA),
    (0x621, 0x669),
]
SCRIPTS += [
    (0x905, 0x94D),
    (0xE01, 0xE3A),
    (0x1100, 0x1175),
    (0x2000, 0x2064),
    (0x2150, 0x2182),
    (0x3041, 0x3096),
]
SCRIPTS += [
    (0x4E00, 0x9FA5),
    (0xAC00, 0xD7A3),
    (0xFB00, 0xFB06),
    (0xFF01, 0xFF5E),
    (0x1F300, 0x1F64F),
    (0, 0x1F),
]
FRAGMENTS = [
    " ",
    "  ",
    "\n",
    "\n\n",
    "\r\n",
    "\t",
    "\u180e",
    "\x85",
    "\u3000",
    "▁",
    "'s",
    "'LL",
    "'ſ",
    "12345",
    "3.14",
]
FRAGMENTS += [
    "the",
    " the",
    "The",
    " of",
    "e\u0301",
    "👩‍👩‍👧",
    "...",
    "<s>",
    "</s>",
    "<|endoftext|>",
    "<|im_start|>",
]
FRAGMENTS += ["<|im_", "[left]", "[right]", "word", "\u200d", "café", "cafe\u0301"]


def drawn_texts(seed, count):
    draw = random.Random(seed)

    def fragment():
        if draw.random() < 0.6:
            return draw.choice(FRAGMENTS) * draw.choice([1, 1, 1, 2, 7])
        script = draw.choice(SCRIPTS)
        return "".join(chr(draw.randint(*script)) for _ in range(draw.randint(1, 6)))

    return ["".join(fragment() for _ in range(draw.randint(1, 25))) for _ in range(count)]


def trained(model, normalizer, splitter, alphabet=(), specials=()):
    tokenizer = Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, splitter
    specials = ["<unk>", "<s>", "</s>", *specials]
    trainer = trainers.BpeTrainer(
        vocab_size=1500,
        initial_alphabet=list(alphabet),
        limit_alphabet=300,
        special_tokens=specials,
        max_token_length=12,
    )
    tokenizer.train_from_iterator(drawn_texts(1, 1500), trainer)
    tokenizer.add_tokens(
        [AddedToken("[left]", lstrip=True, normalized=False), AddedToken("café", normalized=True)]
    )
    tokenizer.add_tokens(
        [AddedToken("[right]", rstrip=True), AddedToken("word", single_word=True, normalized=False)]
    )
    return tokenizer


def with_bos(tokenizer):
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer


def byte_level(pattern, normalizer=None, behavior="isolated", **options):
    split = pre_tokenizers.Split(Regex(pattern), behavior, invert=behavior == "removed")
    splitter = pre_tokenizers.Sequence(
        [split, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)]
    )
    return trained(models.BPE(**options), normalizer, splitter, pre_tokenizers.ByteLevel.alphabet())


def byte_fallback(normalizer, splitter):
    fallbacks = [f"<0x{byte:02X}>" for byte in range(256)]
    model = models.BPE(byte_fallback=True, unk_token="<unk>", fuse_unk=True)
    return with_bos(trained(model, normalizer, splitter, specials=fallbacks))


def split_by(splitter):
    """The vocabulary is trained without the splitter, so that it has merges across every kind of cut."""
    tokenizer = byte_fallback(None, None)
    tokenizer.pre_tokenizer = splitter
    return tokenizer


KINDS = {
    "gpt2": lambda: Tokenizer.from_pretrained("openai-community/gpt2"),
    "smollm2": lambda: Tokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct"),
    "qwen": lambda: byte_level(PRETOKENIZE_REGEX, normalizers.NFC()),
    "llama3": lambda: with_bos(
        byte_level(PRETOKENIZE_REGEX.replace(r"|\p{N}|", r"|\p{N}{1,3}|"), ignore_merges=True)
    ),
    "inverted split": lambda: byte_level(r" ?\p{L}+|\p{N}", normalizers.NFKD(), "removed"),
    "prefix space": lambda: trained(models.BPE(), normalizers.NFKC(), pre_tokenizers.ByteLevel()),
    "llama2": lambda: byte_fallback(
        normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]), None
    ),
    "mistral": lambda: byte_fallback(None, pre_tokenizers.Metaspace(prepend_scheme="first", split=False)),
    "gemma": lambda: byte_fallback(
        normalizers.Replace(" ", "▁"), pre_tokenizers.Split(" ", "merged_with_previous")
    ),
    **{
        f"split {behavior}{', inverted' * invert}": partial(
            split_by, pre_tokenizers.Split(Regex(r"[\s.]|\p{N}"), behavior, invert=invert)
        )
        for behavior in ("merged_with_previous", "merged_with_next", "contiguous")
        for invert in (False, True)
    },
    "punctuation": partial(split_by, pre_tokenizers.Punctuation("contiguous")),
    "punctuation and spaces": partial(
        split_by, pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Punctuation()])
    ),
    "unknowns": lambda: trained(
        models.BPE(unk_token="<unk>", fuse_unk=True), None, pre_tokenizers.Metaspace()
    ),
}


def preprocessed(braid, tokenizer, source):
    """Each document's ids, as megatron-core reads them."""
    braid("preprocess", "--input", source, "--tokenizer", tokenizer, "--output-prefix", "out", "--overwrite")
    dataset = IndexedDataset(str(braid.folder / "out_text_document"))
    assert dataset.document_indices.tolist() == list(range(len(dataset) + 1))
    return [dataset[index].tolist() for index in range(len(dataset))]


def assert_same_ids(braid, tokenizer, encode, view=lambda ids: ids):
    texts = [text for text in drawn_texts(2, 3000) if encode(text)]
    ours = preprocessed(
        braid, tokenizer, braid.write_lines("texts.jsonl", [{"text": text} for text in texts])
    )
    for text, ids in zip(texts, ours, strict=True):
        assert view(ids) == view(encode(text)), ascii(text)


@pytest.mark.parametrize("kind", KINDS)
def test_tokenizer_json_gives_the_librarys_ids(braid, kind):
    tokenizer = KINDS[kind]()
    tokenizer.save(str(braid.folder / "tokenizer.json"))
    assert_same_ids(braid, "tokenizer.json", lambda text: tokenizer.encode(text).ids)


@pytest.mark.parametrize("kind", ["gpt2", "qwen", "llama2", "mistral"])
def test_long_files_with_and_without_spaces(braid, kind):
    tokenizer = KINDS[kind]()
    tokenizer.save(str(braid.folder / "tokenizer.json"))
    prose = " ".join(drawn_texts(3, 4000)).replace("\r", "").replace("\0", "")
    texts = [prose, "".join(random.Random(4).choices("theof", k=1 << 20))]
    for number, text in enumerate(texts):
        (braid.folder / f"{number}.txt").write_text(text)
    assert preprocessed(braid, "tokenizer.json", "*.txt") == [tokenizer.encode(text).ids for text in texts]


def test_gpt2s_vocabulary_and_merges(braid):
    (braid.folder / "files").mkdir()
    for name in ("vocab.json", "merges.txt"):
        shutil.copy(hf_hub_download("openai-community/gpt2", name), braid.folder / "files")
    tokenizer = KINDS["gpt2"]()
    assert_same_ids(braid, "files", lambda text: tokenizer.encode(text).ids)


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
def test_sentencepiece_models(braid, kind):
    prefix = braid.folder / "pieces"
    options = {
        "vocab_size": 3500,
        "model_type": kind,
        "byte_fallback": True,
        "character_coverage": 0.98,
        "minloglevel": 2,
    }
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(drawn_texts(1, 1500)), model_prefix=str(prefix), **options
    )
    processor = sentencepiece.SentencePieceProcessor(f"{prefix}.model")

    def view(ids):
        # In a repeated string the same pieces fit in several orders: a tie that library versions differ on.
        return ids if kind == "bpe" else (sorted(ids), processor.decode(ids))

    assert_same_ids(braid, "pieces.model", processor.encode, view)


def test_braid_trains_on_megatron_cores_files(braid):
    texts = [f"document {number} of sixty" for number in range(60)]
    builder = IndexedDatasetBuilder(str(braid.folder / "theirs.bin"))
    for text in texts:
        ids = [*text.encode(), 256]
        builder.add_document(torch.tensor(ids), [5, len(ids) - 5])
    builder.finalize(str(braid.folder / "theirs.idx"))
    config = {
        "model": {"num_layers": 1, "hidden_size": 16, "num_attention_heads": 2, "encoder_seq_length": 16}
    }
    raw = braid.write_lines("raw.jsonl", [{"text": text} for text in texts])
    runs = [braid.train(name, config, f"model.data.data_prefix={name}")[0] for name in ("theirs", raw)]
    assert len({Path(final, "model.safetensors").read_bytes() for final in runs}) == 1


def test_a_vocabulary_past_16_bits_is_stored_in_32(braid):
    tokenizer = json.loads(KINDS["gpt2"]().to_str())
    tokenizer["model"]["vocab"]["a"] = 70_000
    (braid.folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert preprocessed(braid, "tokenizer.json", braid.write_lines("a.jsonl", [{"text": "a"}])) == [[70_000]]
