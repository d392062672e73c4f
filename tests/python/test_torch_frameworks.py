"""Programs for Hugging Face, Lightning and DeepSpeed that know nothing of Tutti, under TUTTI_TORCH=1 and on Gloo."""

import collections
import json
import re

import pytest

import jobs

PYTHON = jobs.ROOT / "build/frameworks/bin/python"
STEPS = 3
GPT2_PARAMETERS = 81_912_576

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not PYTHON.exists(), reason="The frameworks are missing. `./dev test full` installs them."),
]


def torchrun(ranks):
    return ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]


def run_example(launcher, name, options, switch, folder):
    """Gives each step's line as its words and its last number, and how often Tutti announced itself."""
    folder.mkdir()
    script = jobs.ROOT / "examples/python" / name
    assert "tutti" not in script.read_text().lower()
    done = jobs.run(
        [PYTHON, *launcher, script, f"--steps={STEPS}", *options],
        cwd=folder,
        TUTTI_TORCH=switch,
        TUTTI_TRACE_FILE=str(folder / "trace-%r.json"),
        GLOO_SOCKET_IFNAME="lo",
        CUDA_VISIBLE_DEVICES="",
    )
    steps = re.findall(r"^(step \d+: .*) (\S+)$", done.stdout, re.MULTILINE)
    assert len(steps) == STEPS, done.stdout
    return [(words, float(number)) for words, number in steps], (done.stdout + done.stderr).count("run on Tutti")


def counts_in(trace):
    """The element counts of the calls that Tutti ran, by kind."""
    counts = collections.defaultdict(list)
    for event in json.loads(trace.read_text()):
        if event["ph"] == "X":
            counts[event["name"]].append(event["args"]["count"])
    return counts


def beside_gloo(folder, launcher, name, *options, ranks=2, tolerance=0):
    """Gives each rank's counts. A sum of two terms has one order, so two ranks must give Gloo's very digits."""
    ours, announcements = run_example(launcher, name, options, "1", folder / "tutti")
    gloos, gloos_announcements = run_example(launcher, name, options, "0", folder / "gloo")
    assert (announcements, gloos_announcements) == (1, 0)
    assert not list((folder / "gloo").glob("trace-*"))
    assert ours == [(words, pytest.approx(number, abs=tolerance)) for words, number in gloos]
    return [counts_in(folder / f"tutti/trace-{rank}.json") for rank in range(ranks)]


def test_hugging_faces_trainer(tmp_path):
    for counts in beside_gloo(tmp_path, torchrun(2), "trainer_gpt2.py"):
        assert sum(counts["all_reduce"]) >= STEPS * GPT2_PARAMETERS


def test_the_tensor_parallel_plan_of_transformers(tmp_path):
    layers, width = 30, 576
    for counts in beside_gloo(tmp_path, torchrun(3), "tp_plan_smollm.py", ranks=3, tolerance=1e-3):
        # Each layer sums twice for each token.
        assert sum(count % width == 0 for count in counts["all_reduce"]) >= STEPS * layers * 2


def test_lightning(tmp_path):
    for counts in beside_gloo(tmp_path, [], "lightning_gpt2.py"):
        assert sum(counts["all_reduce"]) >= STEPS * GPT2_PARAMETERS


@pytest.mark.parametrize("stage", [2, 3])
def test_deepspeed_zero(stage, tmp_path):
    # DeepSpeed has an all-reduce of its own in shared memory, so every gradient and parameter must be accounted for.
    for counts in beside_gloo(tmp_path, torchrun(2), "zero_gpt2.py", f"--stage={stage}"):
        assert sum(counts["all_reduce"]) + 2 * sum(counts["reduce_scatter"]) >= STEPS * GPT2_PARAMETERS
        assert 2 * sum(counts["all_gather"]) >= STEPS * GPT2_PARAMETERS
