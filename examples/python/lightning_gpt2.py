"""Fine-tunes distilgpt2 on a page of Python's manual with Lightning, which starts the ranks itself.

python examples/python/lightning_gpt2.py
"""

# mypy: disable-error-code="import-not-found", allow-subclassing-any

import argparse
from pydoc_data.topics import topics
from typing import Any

import lightning
import torch
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL, TOKENS = "distilbert/distilgpt2", 32


class LanguageModel(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(MODEL).train()

    def training_step(self, batch: torch.Tensor) -> Any:
        loss = self.model(batch, labels=batch).loss
        self.print(f"step {self.global_step + 1}: loss {self.trainer.strategy.reduce(loss.detach().clone()):.7f}")
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=5e-5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--steps", type=int, default=10)
    arguments = parser.parse_args()

    lightning.seed_everything(0)
    tokens = AutoTokenizer.from_pretrained(MODEL)(topics["assignment"], truncation=True, return_tensors="pt").input_ids
    trainer = lightning.Trainer(
        accelerator="cpu", strategy="ddp", devices=arguments.ranks, max_steps=arguments.steps, barebones=True
    )
    trainer.fit(LanguageModel(), DataLoader(tokens.view(-1, TOKENS)))


if __name__ == "__main__":
    main()
