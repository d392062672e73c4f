"""Boosted trees that tell shirts from T-shirts, grown from histograms that the workers add up.

    python boosted_trees.py --workers 3
    mpirun -n 3 python boosted_trees.py

Each worker keeps a share of the rows. For each level of a tree it sums their gradients by node, feature and bin, and
one all-reduce gives every worker the whole histogram, so that all choose the same splits. The sums are integers, so
the trees do not depend on the number of workers.

The data is Fashion-MNIST, by Zalando Research, under the MIT licence: https://github.com/zalandoresearch/fashion-mnist
"""

import argparse
import dataclasses
import gzip
import json
import multiprocessing
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tutti import collective
from tutti.tracker import RabitTracker

Integers = NDArray[np.int64]
Reals = NDArray[np.float64]

T_SHIRT, SHIRT = 0, 6
SIDE = 28
BINS = 16
DEPTH = 4
LEARNING_RATE = 0.3
FIXED_ONE = 2**24  # 1.0 in the histograms' fixed point.
L2_PENALTY = FIXED_ONE
LEAST_CHILD_HESSIAN = FIXED_ONE


@dataclasses.dataclass
class Tree:
    """Node n of a level sends a row to node 2n + 1 of the next if its bin is above the threshold, else to node 2n."""

    features: list[list[int]] = dataclasses.field(default_factory=list)
    thresholds: list[list[int]] = dataclasses.field(default_factory=list)
    leaves: list[float] = dataclasses.field(default_factory=list)

    def descend(self, level: int, bins: Integers, nodes: Integers) -> Integers:
        values = bins[np.arange(len(bins)), np.take(self.features[level], nodes)]
        children: Integers = 2 * nodes + (values > np.take(self.thresholds[level], nodes))
        return children

    def predict(self, bins: Integers) -> Reals:
        nodes = np.zeros(len(bins), np.int64)
        for level in range(DEPTH):
            nodes = self.descend(level, bins, nodes)
        return np.array(self.leaves)[nodes]


def read_share(folder: Path, part: str, images: int) -> tuple[Integers, Integers]:
    """This worker's rows among the first images: the bins of every other pixel each way, and 1 for a shirt."""
    with gzip.open(folder / f"{part}-labels-idx1-ubyte.gz") as file:
        labels = np.frombuffer(file.read(8 + images), np.uint8, offset=8)
    with gzip.open(folder / f"{part}-images-idx3-ubyte.gz") as file:
        pixels = np.frombuffer(file.read(16 + len(labels) * SIDE**2), np.uint8, offset=16).reshape(-1, SIDE, SIDE)
    own = np.flatnonzero(np.isin(labels, (T_SHIRT, SHIRT)))[collective.get_rank() :: collective.get_world_size()]
    bins = pixels[own, ::2, ::2].reshape(len(own), (SIDE // 2) ** 2) // (256 // BINS)
    return bins.astype(np.int64), (labels[own] == SHIRT).astype(np.int64)


def sum_over_workers(derivatives: Reals, cells: Integers, shape: tuple[int, ...]) -> Integers:
    """Adds each row's gradient and hessian to all of its cells. Whole numbers below 2**53 add up exactly."""
    own = [np.bincount(cells.ravel(), np.repeat(row, cells.shape[1]), int(np.prod(shape))) for row in derivatives]
    return collective.allreduce(np.array(own, np.int64).reshape(2, *shape), collective.Op.SUM)


def best_splits(histogram: Integers) -> tuple[list[int], list[int]]:
    """Each node's feature and threshold. A node that gains nothing sends all its rows left."""

    def score(sums: Reals) -> Reals:
        value: Reals = sums[0] ** 2 / (sums[1] + L2_PENALTY)
        return value

    left = histogram.cumsum(axis=-1).astype(np.float64)
    whole = left[..., -1:]
    right = whole - left
    gains = score(left) + score(right) - score(whole)
    gains[np.minimum(left[1], right[1]) < LEAST_CHILD_HESSIAN] = 0
    gains = gains.reshape(len(gains), -1)
    features, thresholds = np.divmod(np.where(gains.max(axis=1) > 0, gains.argmax(axis=1), BINS - 1), BINS)
    return features.tolist(), thresholds.tolist()


def grow_tree(bins: Integers, labels: Integers, margins: Reals) -> Tree:
    """One Newton step on the logistic loss."""
    chances = 1 / (1 + np.exp(-margins))
    derivatives = np.rint(np.array([chances - labels, chances * (1 - chances)]) * FIXED_ONE)
    feature_count = bins.shape[1]
    tree = Tree()
    nodes = np.zeros(len(bins), np.int64)
    for level in range(DEPTH):
        cells = (nodes[:, None] * feature_count + np.arange(feature_count)) * BINS + bins
        features, thresholds = best_splits(sum_over_workers(derivatives, cells, (2**level, feature_count, BINS)))
        tree.features.append(features)
        tree.thresholds.append(thresholds)
        nodes = tree.descend(level, bins, nodes)
    gradients, hessians = sum_over_workers(derivatives, nodes[:, None], (2**DEPTH,))
    tree.leaves = (-LEARNING_RATE * gradients / (hessians + L2_PENALTY)).tolist()
    return tree


def work(options: argparse.Namespace, tracker_args: dict[str, str | int]) -> None:
    with collective.CommunicatorContext(**tracker_args):
        bins, labels = read_share(options.folder, "train", options.images)
        test_bins, test_labels = read_share(options.folder, "t10k", options.images)
        margins, test_margins = np.zeros(len(labels)), np.zeros(len(test_labels))
        trees = []
        for number in range(1, options.rounds + 1):
            trees.append(grow_tree(bins, labels, margins))
            margins += trees[-1].predict(bins)
            test_margins += trees[-1].predict(test_bins)
            own = np.array([np.sum((test_margins > 0) == test_labels), len(test_labels)])
            right, total = collective.allreduce(own, collective.Op.SUM)
            if collective.get_rank() == 0:
                collective.communicator_print(f"round {number}: {right / total:.1%} of {total} test images are right")
        if collective.get_rank() == 0 and options.save:
            options.save.write_text(json.dumps([dataclasses.asdict(tree) for tree in trees]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workers", type=int, help="start a tracker and this many processes, with no launcher")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--images", type=int, default=60000, help="read only so many, of which a fifth are used")
    parser.add_argument("--folder", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--save", type=Path, help="write the trees to this JSON file")
    options = parser.parse_args()
    if not options.folder.is_dir():
        parser.error(f"{options.folder} is missing. Install the package dataset-fashion-mnist, or give --folder.")
    if options.workers is None:
        work(options, {})
        return

    tracker = RabitTracker(options.workers, "127.0.0.1", sortby="task")
    tracker.start()
    workers = [
        multiprocessing.get_context("spawn").Process(
            target=work, args=(options, tracker.worker_args() | {"dmlc_task_id": str(task)})
        )
        for task in range(options.workers)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    if any(worker.exitcode for worker in workers):
        raise SystemExit("A worker failed.")
    tracker.wait_for()


if __name__ == "__main__":
    main()
