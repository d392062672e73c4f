"""No call passes for another. Every step has the same counts, and its data names it."""

import concurrent.futures
import contextlib
import itertools
import random
import sys
import threading

import numpy as np
import pytest

import tutti
from jobs import SETTINGS, as_threads
from tutti import collective

SIZE = 3
STEPS = range(1, 5)


class Raising:
    """An array, a number and an object to pickle, which raises when it is used."""

    def __init__(self, kind):
        self.kind = kind

    def fail(self, *args, **kwargs):
        raise self.kind("on purpose")

    __dlpack__ = __reduce__ = __index__ = fail


# Each takes the place of all_reduce(array, async_op=).
MISTAKES = {
    "strided": lambda group, array, **options: group.all_reduce(np.zeros(8)[::2], **options),
    "operator": lambda group, array, **options: group.all_reduce(array, "mean", **options),
    "scan": lambda group, array, **options: group.scan(array, tutti.Operator(np.add, shape=(3,)), **options),
    "overlap": lambda group, array, **options: group.all_reduce(array[:3], out=array[1:], **options),
    "no array": lambda group, array, **options: group.all_reduce(**options),
    "unknown keyword": lambda group, array, **options: group.all_reduce(array, operator="sum", **options),
    "no bool": lambda group, array, **options: group.all_reduce(array, async_op="yes"),
    "no root": lambda group, array, **options: group.reduce(array, "first", **options),
    "no address": lambda group, array, **options: group.all_reduce(array, stream=-1, **options),
    "interrupt": lambda group, array, **options: group.all_reduce(Raising(KeyboardInterrupt), **options),
    "no memory": lambda group, array, **options: group.all_reduce(Raising(MemoryError), **options),
    "interrupted pickle": lambda group, array, **options: group.all_gather_object(Raising(KeyboardInterrupt)),
    "no object": lambda group, array, **options: group.all_gather_object(),
    "no color": lambda group, array, **options: group.split("red"),
    "no reason": lambda group, array, **options: group.refuse(None),
}


def summed(group, step, is_async):
    handle = group.all_reduce(array := np.full(4, 100 * step), async_op=is_async)
    assert handle is None or handle.wait()
    return set(array.tolist()) == {SIZE * 100 * step}


def gathered(group, step, is_async=False):
    return group.all_gather_object(step) == [step] * SIZE


def sent_out(group, step, is_async=False):
    return group.broadcast_object(step, 1) == step


def shared_out(group, step, is_async=False):
    return group.scatter_object([step] * SIZE, 1) == step


def turned(group, step, is_async=False):
    # Not `rank`, which is a call of its own for an interrupt to end.
    key = (group._rank + step) % SIZE
    return group.split(0, key)._rank == key


def passed_on(group, step, is_async=False):
    got = np.zeros(1, int)
    group.batch([(np.array([step]), (group.rank + 1) % SIZE)], [(got, (group.rank - 1) % SIZE)])
    return got[0] == step


def in_trials(trials, body):
    """Runs body(group, *trial) for each, all at once, since a mismatch takes most of a second to be diagnosed."""
    meeting = threading.Barrier(SIZE)

    def rank_main(world):
        groups = [world.split(0) for _ in trials]
        meeting.wait(120)
        with concurrent.futures.ThreadPoolExecutor(len(trials)) as pool:
            runs = [pool.submit(body, group, *trial) for group, trial in zip(groups, trials, strict=True)]
        # No rank may need another's departure to end its wait.
        meeting.wait(300)
        for run in runs:
            run.result()

    as_threads(SIZE, rank_main)


def make_mistake(group, name, is_async):
    with pytest.raises((Exception, KeyboardInterrupt)):
        MISTAKES[name](group, np.zeros(4, int), async_op=is_async)


def test_no_rank_gets_another_steps_data_after_one_refuses():
    seeded = random.Random(3)
    trials = [
        (name, call, seeded.randrange(SIZE), seeded.choice([1, 2]), seeded.random() < 0.5)
        for name, call in itertools.product(MISTAKES, [summed, gathered, sent_out, turned])
    ]

    def body(group, name, call, victim, bad_step, is_async):
        for step in STEPS:
            if (group.rank, step) == (victim, bad_step):
                make_mistake(group, name, is_async)
                continue
            with contextlib.suppress(tutti.CommunicationError):
                assert call(group, step, is_async), (name, call, victim, bad_step, is_async)
        # A rank that has only sent learns of it here.
        with pytest.raises(tutti.MismatchError):
            group.barrier()

    in_trials(trials, body)


def test_a_group_stays_usable_after_all_refuse_each_for_a_reason_of_its_own():
    def body(world):
        names = list(MISTAKES)
        for step in range(len(names)):
            make_mistake(world, names[(step + world.rank) % len(names)], is_async=step % 2 == 0)
            assert summed(world, step, is_async=step % 3 == 0)
        world.refuse("no data")
        assert gathered(world, 0)

    as_threads(SIZE, body)


def test_the_other_ranks_learn_the_reason():
    def body(group, refuse, words):
        if group.rank == 1:
            with contextlib.suppress(TypeError):
                refuse(group)
        with pytest.raises(tutti.MismatchError, match=words):
            group.barrier()

    trials = [
        (lambda group: group.refuse("a bad\0batch"), "a bad batch"),
        (lambda group: group.barrier(1), "TypeError"),
    ]
    in_trials(trials, body)


def test_an_interrupt_at_any_line_of_a_call_lets_none_pass_for_another():
    line_counts = {}

    def interrupted(call, group, step, line):
        lines = itertools.count(1)

        def trace(frame, event, argument):
            if event == "line" and next(lines) == line:
                raise KeyboardInterrupt
            return trace

        def is_traced(code):
            # Unlike a signal, a trace can raise at the end of a `with`, which would keep group_of's lock.
            return "/tutti/_" in code.co_filename and code.co_name != "group_of"

        sys.settrace(lambda frame, *_: trace if is_traced(frame.f_code) else None)
        try:
            return call(group, step)
        except KeyboardInterrupt:
            return True
        finally:
            sys.settrace(None)
            line_counts.setdefault(call, next(lines) - 1)

    def body(group, call, line):
        for step in STEPS:
            with contextlib.suppress(tutti.CommunicationError):
                is_hit = (group.rank, step) == (1, 1)
                assert interrupted(call, group, step, line) if is_hit else call(group, step), (call, line)
        with contextlib.suppress(tutti.CommunicationError):
            group.barrier()

    in_trials([(call, None) for call in (gathered, sent_out, shared_out, turned)], body)
    assert min(line_counts.values()) >= 3
    in_trials([(call, line + 1) for call, count in line_counts.items() for line in range(count)], body)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda group: group.send(np.zeros(8)[::2], 2), "strided"),
        (lambda group: group.recv(b"read-only", 0, async_op=True), "read-only"),
        (lambda group: group.send(np.zeros(1), "next"), "incompatible function arguments"),
        (lambda group: group.batch([np.zeros(1)]), "array, peer"),
        (lambda group: group.send(np.zeros(1), -1, async_op=True), "peer is -1"),
        (lambda group: group.isend(np.zeros(1), 2, tutti.ANY_TAG), "tag"),
        (lambda group: group.irecv(b"read-only", tutti.ANY_RANK), "read-only"),
        (lambda group: group.irecv(np.zeros(1), 0, tag="first"), "incompatible function arguments"),
    ],
)
def test_a_refused_transfer_fails_the_group(mistake, words):
    def body(group):
        if group.rank == 1:
            with pytest.raises((TypeError, tutti.ArgumentError), match=words):
                mistake(group)
        with pytest.raises(tutti.Error, match=words):
            for step in STEPS:
                assert passed_on(group, step)

    in_trials([()], body)


def test_every_handle_of_a_failed_group_raises_whichever_thread_made_it():
    def body(world):
        side, handles = world.split(0), []
        if world.rank == 0:

            def queue():
                handles.extend([side.barrier(async_op=True) for _ in range(50)])

            threads = [threading.Thread(target=queue) for _ in range(4)]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
            side.abort("enough")
            assert len(handles) == 200
        for handle in handles:
            with pytest.raises(tutti.AbortedError, match="enough"):
                handle.wait()
        world.barrier()

    as_threads(2, body)


def test_xgboosts_allreduce_counts_a_call_that_it_refuses():
    def work(args):
        with collective.CommunicatorContext(**args, **SETTINGS):
            with pytest.raises(TypeError):
                collective.allreduce([1], collective.Op.SUM)
            assert collective.allreduce(np.ones(1), collective.Op.SUM) == 2
            if collective.get_rank() == 1:
                with pytest.raises(TypeError):
                    collective.allreduce(np.ones(1, bool), collective.Op.SUM)
            with pytest.raises(collective.CollectiveError, match="refused"):
                collective.allreduce(np.ones(1), collective.Op.SUM)

    tracker = collective.RabitTracker(2, "127.0.0.1")
    tracker.start()
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        list(pool.map(work, [tracker.worker_args()] * 2))
    tracker.free()
