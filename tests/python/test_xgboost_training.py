"""The real XGBoost does not train a separate model on each worker of tutti.collective."""

import sys
from pathlib import Path

import pytest

from jobs import as_processes, run
from real_packages import python_with

SCRIPT = Path(__file__).with_name("xgboost_training.py")


@pytest.mark.parametrize("imported", ["before", "inside"])
def test_several_workers_train_one_model_or_raise(imported):
    assert "boost" in run([sys.executable, SCRIPT, imported]).stdout.split()


@pytest.mark.slow
@pytest.mark.parametrize("imported", ["before", "inside"])
def test_so_do_those_of_the_newest_xgboost_and_its_estimators(imported):
    assert "XGBRanker" in run([python_with("xgboost"), SCRIPT, imported]).stdout.split()


def test_a_borrowed_world_is_refused_only_between_init_and_finalize():
    source = """
        import numpy, tutti, xgboost
        from tutti import collective
        data = xgboost.DMatrix(numpy.eye(2), [0, 1])
        tutti.init()
        collective.init()
        try:
            xgboost.train({}, data, 1)
        except collective.CollectiveError:
            collective.finalize()
            print(xgboost.train({}, data, 1).num_boosted_rounds())
    """
    assert [(done.stdout, done.stderr) for done in as_processes(2, source)] == [("1\n", "")] * 2
