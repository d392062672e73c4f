"""Usage: xgboost_training.py before|inside. Trains with the real XGBoost, imported before or inside Tutti's context."""

import concurrent.futures
import importlib.util
import inspect
import sys

import numpy as np

from tutti import collective

HOST = "127.0.0.1"
OPTIONS = {"nthread": 1, "max_depth": 2}


def share(rank):
    rows = np.random.default_rng(rank).normal(size=(60, 3))
    return rows, (rows[:, rank] > 0).astype(int)


def ways_to_train(rank):
    import xgboost
    from xgboost import train

    rows, labels = share(rank)
    data = xgboost.DMatrix(rows, labels, nthread=1)
    booster = xgboost.Booster(OPTIONS, [data])
    ones = np.ones(len(rows))
    ways = {
        "train": lambda: train(OPTIONS, data, 2).save_raw(),
        "objective": lambda: train(OPTIONS, data, 1, obj=lambda *_: (ones, ones)),
        "cv": lambda: xgboost.cv(OPTIONS, data, 1, nfold=2),
        "update": lambda: booster.update(data, 0),
        "boost": lambda: booster.boost(data, 0, grad=ones, hess=ones),
    }
    if importlib.util.find_spec("sklearn"):
        for name in ("XGBClassifier", "XGBRegressor", "XGBRFClassifier", "XGBRFRegressor"):
            model = getattr(xgboost, name)(n_estimators=1, n_jobs=1)
            ways[name] = lambda model=model: model.fit(rows, labels)
        ways["XGBRanker"] = lambda: xgboost.XGBRanker(n_estimators=1, n_jobs=1).fit(rows, labels, group=[len(rows)])
    return ways


def assert_refused(name, way, cause):
    try:
        way()
    except collective.CollectiveError as error:
        assert cause in str(error) and "xgboost.collective.CommunicatorContext" in str(error), error
    else:
        raise AssertionError(f"{name} trained a model of its own.")


def job(size, body):
    tracker = collective.RabitTracker(size, HOST, sortby="task")
    tracker.start()

    def worker(rank):
        with collective.CommunicatorContext(**tracker.worker_args(), dmlc_task_id=rank):
            return body(rank)

    with concurrent.futures.ThreadPoolExecutor(size) as pool:
        return list(pool.map(worker, range(size)))


def refused(rank):
    ways = early[rank] if early else ways_to_train(rank)
    for name, way in ways.items():
        assert_refused(name, way, f"rank {rank} is one of 2 workers")
    with concurrent.futures.ThreadPoolExecutor(1) as no_worker:
        model = no_worker.submit(ways["train"]).result()
    xgboost = sys.modules["xgboost"]
    assert len(xgboost.Booster(OPTIONS, model_file=model).inplace_predict(share(rank)[0])) == 60
    assert collective.allreduce(np.array(1), collective.Op.SUM) == 2
    collective.finalize()
    assert ways["train"]() == model
    return model


def with_own_communicator(size, own_size, body):
    """The first `own_size` of Tutti's workers also meet at XGBoost's tracker."""
    import xgboost

    tracker = xgboost.tracker.RabitTracker(own_size, HOST, sortby="task")
    tracker.start()
    args = tracker.worker_args()

    def worker(rank):
        if rank < own_size:
            with xgboost.collective.CommunicatorContext(**args, dmlc_task_id=str(rank)):
                return body(ways_to_train(rank)["train"])

    results = job(size, worker)
    tracker.wait_for(60)
    return results


early = [ways_to_train(rank) for rank in range(2)] if sys.argv[1] == "before" else None
if not early:
    job(2, lambda rank: None)
    assert "xgboost" not in sys.modules
separate = job(2, refused)
assert separate[0] != separate[1]

[alone] = job(1, lambda rank: {name: way() for name, way in ways_to_train(rank).items()})
assert alone["train"] == separate[0]

first, second = with_own_communicator(2, 2, lambda train: train())
assert first == second and first not in separate
with_own_communicator(3, 2, lambda train: assert_refused("train", train, "own communicator has 2"))

# Further jobs add no further wrappers, and tools still find XGBoost's source.
core = sys.modules["xgboost.core"]
assert not hasattr(core.Booster.update.__wrapped__, "__wrapped__")
assert "dtrain" in inspect.signature(core.Booster.update).parameters
assert "class Booster" in core.__loader__.get_source(core.__name__)
print(*alone)
