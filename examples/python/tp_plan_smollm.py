"""Continues a text with SmolLM2, whose layers transformers cuts among the ranks. 3 ranks share its 9 heads evenly.

torchrun --standalone --nproc-per-node 3 examples/python/tp_plan_smollm.py
"""

# mypy: disable-error-code="import-not-found"

import argparse

import torch
import torch.distributed as dist
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.distributed import DistributedConfig

MODEL, PROMPT = "HuggingFaceTB/SmolLM2-135M-Instruct", "An orchestra is a group of"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10, help="the tokens to add")
    arguments = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(
        MODEL, dtype=torch.float32, distributed_config=DistributedConfig(tp_plan="auto")
    )
    output = model.generate(
        **tokenizer(PROMPT, return_tensors="pt").to(model.device),
        max_new_tokens=arguments.steps,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    if dist.get_rank() == 0:
        for step, logits in enumerate(output.logits, 1):
            logit, token = logits[0].max(dim=0)
            print(f"step {step}: {tokenizer.decode(token)!r} with logit {logit:.7f}")
        print(tokenizer.decode(output.sequences[0]))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
