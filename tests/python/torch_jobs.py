"""Runs test code in process groups. Ranks are forked, so that PyTorch is imported once."""

import datetime
import multiprocessing
import os
import tempfile
import traceback
import warnings

import torch
import torch.distributed as dist

import jobs
import tutti.torch  # noqa: F401

ENVIRONMENT = {**jobs.SETTINGS, "GLOO_SOCKET_IFNAME": "lo"}
DIED = "died"


def join(backend, store, rank, size, seconds=60, **options):
    timeout = datetime.timedelta(seconds=seconds)
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=timeout, **options)


def sum_of_ranks(group=None):
    total = torch.tensor(dist.get_rank())
    dist.all_reduce(total, group=group)
    return total.item()


def on_ranks(size, body, backend="tutti", seconds=60, **environment):
    """Gives each rank's result of body(rank), or DIED. With no backend, it is body(rank, store) that joins."""

    def rank_main(rank, folder, pipe):
        os.environ.update(ENVIRONMENT | environment)
        torch.set_num_threads(1)
        warnings.simplefilter("ignore", FutureWarning)
        try:
            store = dist.FileStore(f"{folder}/store", size)
            if backend is None:
                result = body(rank, store)
            else:
                join(backend, store, rank, size, seconds)
                result = body(rank)
                dist.destroy_process_group()
            pipe.send((None, result))
        except BaseException:
            pipe.send((f"Rank {rank}: {traceback.format_exc()}", None))

    def outcome_of(pipe):
        if not pipe.poll(200):
            return "A rank hangs.", None
        try:
            return pipe.recv()
        except EOFError:
            return None, DIED

    fork = multiprocessing.get_context("fork")
    processes, pipes = [], []
    with tempfile.TemporaryDirectory() as folder:
        try:
            for rank in range(size):
                ours, theirs = fork.Pipe(duplex=False)
                processes.append(fork.Process(target=rank_main, args=(rank, folder, theirs)))
                processes[-1].start()
                theirs.close()
                pipes.append(ours)
            failures, results = zip(*map(outcome_of, pipes), strict=True)
        finally:
            for process in processes:
                process.kill()
                process.join()
    assert not any(failures), "\n".join(filter(None, failures))
    return list(results)


def passes_on_ranks(size, body, **options):
    assert on_ranks(size, body, **options) == [None] * size
