"""Fine-tunes distilgpt2 on a page of Python's manual with Hugging Face's Trainer, a copy of the model on each rank.

torchrun --standalone --nproc-per-node 2 examples/python/trainer_gpt2.py
"""

# mypy: disable-error-code="import-not-found"

import argparse
import tempfile
from pydoc_data.topics import topics

from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

MODEL, TOKENS = "distilbert/distilgpt2", 32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10)
    arguments = parser.parse_args()

    tokens = AutoTokenizer.from_pretrained(MODEL)(topics["assignment"], truncation=True, return_tensors="pt").input_ids
    samples = [{"input_ids": sample, "labels": sample} for sample in tokens.view(-1, TOKENS)]
    with tempfile.TemporaryDirectory() as folder:
        settings = TrainingArguments(
            output_dir=folder,
            use_cpu=True,
            ddp_backend="gloo",
            ddp_find_unused_parameters=False,
            per_device_train_batch_size=1,
            max_steps=arguments.steps,
            logging_steps=1,
            save_strategy="no",
            disable_tqdm=True,
        )
        trainer = Trainer(AutoModelForCausalLM.from_pretrained(MODEL), settings, train_dataset=samples)
        trainer.train()
    if trainer.is_world_process_zero():
        for entry in trainer.state.log_history:
            if "loss" in entry:
                print(f"step {entry['step']}: loss {entry['loss']:.7f}")
    trainer.accelerator.end_training()


if __name__ == "__main__":
    main()
