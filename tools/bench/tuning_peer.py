"""Makes a tuning run with peft. FOLDER gets the adapter that it starts from, and result.json.

Usage: tuning_peer.py RUN DATA FOLDER
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PromptTuningConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer
from tuning_runs import BASE, BATCH, BETAS, RUNS, WEIGHT_DECAY, Example, TuningRun

UNSCORED = -100


class Peer:
    def __init__(self, run: TuningRun) -> None:
        self.run = run
        self.tokenizer = AutoTokenizer.from_pretrained(BASE)
        torch.manual_seed(0)
        base = AutoModelForCausalLM.from_pretrained(BASE, embd_pdrop=0, resid_pdrop=0, attn_pdrop=0)
        self.model = get_peft_model(base, self.method())

    def method(self) -> Any:
        if self.run.init_text is None:
            return LoraConfig(
                task_type="CAUSAL_LM", r=8, lora_alpha=16, target_modules="all-linear", fan_in_fan_out=True
            )
        return PromptTuningConfig(
            task_type="CAUSAL_LM",
            num_virtual_tokens=len(self.tokenizer(self.run.init_text).input_ids),
            prompt_tuning_init="TEXT",
            prompt_tuning_init_text=self.run.init_text,
            tokenizer_name_or_path=BASE,
        )

    def encode(self, example: Example) -> tuple[list[int], list[int]]:
        """The question's ids, and the answer's."""
        *question, answer = (self.tokenizer(piece.format(**example)).input_ids for piece in self.run.pieces)
        return [token for piece in question for token in piece], [*answer, self.tokenizer.eos_token_id]

    def loss(self, examples: list[Example]) -> tuple[Any, int]:
        """The mean over scored tokens, and their count."""
        pairs = [self.encode(example) for example in examples]

        def padded(rows: list[list[int]], filler: int) -> Any:
            tensors = [torch.tensor(row) for row in rows]
            return torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_value=filler)

        ids = padded([question + answer for question, answer in pairs], 0)
        labels = padded([[UNSCORED] * len(question) + answer for question, answer in pairs], UNSCORED)
        return self.model(input_ids=ids, labels=labels).loss, sum(len(answer) for _, answer in pairs)

    def train(self, examples: list[Example]) -> None:
        weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        optimizer = torch.optim.AdamW(weights, lr=self.run.rate, betas=BETAS, weight_decay=WEIGHT_DECAY)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.run.steps)
        for first in range(0, len(examples), BATCH):
            self.loss(examples[first : first + BATCH])[0].backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()

    def answers_correctly(self, example: Example) -> bool:
        question, answer = self.encode(example)
        ids = torch.tensor([question])
        generated = self.model.generate(
            input_ids=ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=len(answer) + 1,
            do_sample=False,
            pad_token_id=self.tokenizer.eos_token_id,
        )[0, len(question) :]
        ours, wanted = self.tokenizer.batch_decode([generated.tolist(), answer], skip_special_tokens=True)
        return bool(ours.strip() == wanted.strip())

    def evaluate(self, examples: list[Example]) -> dict[str, float]:
        self.model.eval()
        by_length = sorted(examples, key=lambda example: len(str(example)))
        losses = [self.loss(by_length[first : first + BATCH]) for first in range(0, len(examples), BATCH)]
        result = {"val_loss": sum(mean.item() * n for mean, n in losses) / sum(n for _, n in losses)}
        if self.run.init_text is not None:
            result["exact_string_match"] = sum(map(self.answers_correctly, examples)) / len(examples)
        return result


def main() -> None:
    run, data, folder = RUNS[sys.argv[1]], Path(sys.argv[2]), Path(sys.argv[3])
    peer = Peer(run)
    peer.model.save_pretrained(folder / "start")
    peer.train(run.training(data))
    with torch.no_grad():
        (folder / "result.json").write_text(json.dumps(peer.evaluate(run.validation(data))))


if __name__ == "__main__":
    main()
