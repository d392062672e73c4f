"""How the ranks of a new group meet in PyTorch's store, which may hold whatever earlier attempts and groups left.

The first rank opens a round, waits for the others' answers and publishes its plan. The others answer only a round that
is open, and take only a plan that came after they did, so nothing of an earlier attempt passes for this one's.
"""

import json
import time
from collections.abc import Callable
from typing import Any

import torch.distributed as dist

_SUPERSEDED = "null"
_REMEDY = "Check that every member makes the group, and all in the same order."


def _appear(store: Any, keys: list[str], timeout_ms: int) -> bool:
    """The store's own wait would be deaf to signals, and would count the time in which the job is suspended."""
    waited, asked = 0.0, time.monotonic()
    while not store.check(keys):
        if waited * 1000 >= timeout_ms:
            return False
        time.sleep(min(waited / 8, 0.2))
        before, asked = asked, time.monotonic()
        waited += min(asked - before, 0.5)
    return True


def lead(store: Any, size: int, timeout_ms: int, decide: Callable[[Callable[[int], Any]], dict[str, Any]]) -> Any:
    """`decide` can ask for each rank's answer, and gives the plan. What it raises reaches the others too."""
    number = store.add("tutti/rounds", 1)
    # Those who came earlier may wait in the round of a first rank that has died.
    if not store.check([last_plan := f"tutti/{number - 1}/plan"]):
        store.set(last_plan, _SUPERSEDED)
    for opened in (number - 1, number):
        store.set(f"tutti/{opened}/open", "1")
    answers = {rank: f"tutti/{number}/{rank}" for rank in range(1, size)}
    try:
        if answers and not _appear(store, list(answers.values()), timeout_ms):
            missing = [str(rank) for rank, key in answers.items() if not store.check([key])]
            ranks = ", ".join(missing[:20]) + (" and others" if missing[20:] else "")
            raise dist.DistBackendError(
                f"The group's rank {ranks} did not come within {timeout_ms / 1000:g} s. {_REMEDY}"
            )
        plan = decide(lambda rank: json.loads(store.get(answers[rank])))
    except Exception as error:
        store.set(f"tutti/{number}/plan", json.dumps({"failure": str(error)}))
        raise
    store.set(f"tutti/{number}/plan", json.dumps(plan))
    return plan


def follow(store: Any, rank: int, timeout_ms: int, answer: object) -> Any:
    """Gives the first rank's plan."""
    number = store.add("tutti/rounds", 0)
    if number == 0 or store.check([f"tutti/{number}/plan"]):
        number += 1

    def read(key: str) -> Any:
        if not _appear(store, [key], timeout_ms):
            raise dist.DistBackendError(
                f"The group's rank {rank} had no word from its rank 0 within {timeout_ms / 1000:g} s. {_REMEDY}"
            )
        return json.loads(store.get(key))

    plan = None
    while plan is None:
        read(f"tutti/{number}/open")
        store.set(f"tutti/{number}/{rank}", json.dumps(answer))
        plan = read(f"tutti/{number}/plan")
        number += 1
    if "failure" in plan:
        raise dist.DistBackendError(f"The group's first rank could not make it: {plan['failure']}")
    return plan
