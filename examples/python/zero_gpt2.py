"""Fine-tunes distilgpt2 on a page of Python's manual with DeepSpeed, whose ZeRO shards the state among the ranks.

torchrun --standalone --nproc-per-node 2 examples/python/zero_gpt2.py
"""

# mypy: disable-error-code="import-not-found"

import argparse
from pydoc_data.topics import topics

import deepspeed
import torch
import torch.distributed as dist
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL, TOKENS = "distilbert/distilgpt2", 32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stage", type=int, choices=(1, 2, 3), default=3)
    parser.add_argument("--steps", type=int, default=10)
    arguments = parser.parse_args()

    torch.manual_seed(0)
    tokens = AutoTokenizer.from_pretrained(MODEL)(topics["assignment"], truncation=True, return_tensors="pt").input_ids
    samples = tokens.view(-1, 1, TOKENS)
    model = AutoModelForCausalLM.from_pretrained(MODEL).train()
    engine, *_ = deepspeed.initialize(
        model=model,
        optimizer=torch.optim.AdamW(model.parameters(), lr=5e-5),
        config={
            "train_micro_batch_size_per_gpu": 1,
            # The default bucket alone would take 2 GB on each rank.
            "zero_optimization": {"stage": arguments.stage, "reduce_bucket_size": 50_000_000},
        },
    )
    rank, size = dist.get_rank(), dist.get_world_size()
    for step in range(arguments.steps):
        batch = samples[(step * size + rank) % len(samples)].to(engine.device)
        loss = engine(batch, labels=batch).loss
        engine.backward(loss)
        engine.step()
        total = loss.detach()
        dist.all_reduce(total)
        if rank == 0:
            print(f"step {step + 1}: loss {total / size:.7f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
