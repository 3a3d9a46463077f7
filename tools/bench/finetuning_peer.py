"""Makes one of the peers' runs, and prints its results as JSON. FOLDER gets the adapter that it starts from.

Usage: finetuning_peer.py qlora|dpo|predictions 32|bf16 DATA FOLDER
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from finetuning_runs import ALPHA, BASE, BATCH, HELD_OUT, NEW_TOKENS, RANK, RATES, STEPS, prompts, splits
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer


def tune(run: str, dtype: Any, data: Path, folder: Path) -> dict[str, float]:
    four_bits = BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=dtype,
    )
    base = AutoModelForCausalLM.from_pretrained(
        BASE, dtype=dtype, device_map="cpu", quantization_config=four_bits if run == "qlora" else None
    )
    torch.manual_seed(0)
    model = get_peft_model(
        base, LoraConfig(task_type="CAUSAL_LM", r=RANK, lora_alpha=ALPHA, target_modules="all-linear")
    )
    model.save_pretrained(folder / "start")
    config, trainer_class = (SFTConfig, SFTTrainer) if run == "qlora" else (DPOConfig, DPOTrainer)
    arguments = config(
        folder,
        per_device_train_batch_size=BATCH,
        per_device_eval_batch_size=HELD_OUT
        if run == "qlora"
        else BATCH,  # one batch gives the mean over tokens
        max_steps=STEPS[run],
        learning_rate=RATES[run],
        lr_scheduler_type="constant",
        train_sampling_strategy="sequential",
        bf16=dtype == torch.bfloat16,
        use_cpu=True,
        gradient_checkpointing=False,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    training, held_out = (Dataset.from_list(part) for part in splits(run, data))
    trainer = trainer_class(
        model,
        args=arguments,
        train_dataset=training,
        eval_dataset=held_out,
        processing_class=AutoTokenizer.from_pretrained(BASE),
    )
    if run == "qlora":  # TRL also scores the line break after a turn, so braid takes TRL's own ids and mask
        trainer.train_dataset.to_json(folder / "train.jsonl")
        trainer.eval_dataset.to_json(folder / "held_out.jsonl")
    seconds = trainer.train().metrics["train_runtime"]
    scores = trainer.evaluate()
    return {
        "seconds": seconds,
        "val_loss": scores["eval_loss"],
        "val_reward_accuracy": scores.get("eval_rewards/accuracies"),
    }


def predict(dtype: Any, data: Path) -> dict[str, Any]:
    """The time covers loading the model too, as braid's does, but not Python's imports."""
    start = time.perf_counter()
    tokenizer = AutoTokenizer.from_pretrained(BASE, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(BASE, dtype=dtype)
    chats, answers = [record["prompt"] for record in prompts(data)], []
    for first in range(0, len(chats), 64):
        batch = tokenizer.apply_chat_template(
            chats[first : first + 64], add_generation_prompt=True, padding=True, return_tensors="pt"
        )
        ids = model.generate(**batch, max_new_tokens=NEW_TOKENS, do_sample=False)
        answers += tokenizer.batch_decode(ids[:, batch["input_ids"].shape[1] :], skip_special_tokens=True)
    return {"seconds": time.perf_counter() - start, "answers": answers}


def main() -> None:
    run, precision, data, folder = sys.argv[1], sys.argv[2], Path(sys.argv[3]), Path(sys.argv[4])
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    print(json.dumps(predict(dtype, data) if run == "predictions" else tune(run, dtype, data, folder)))


if __name__ == "__main__":
    main()
