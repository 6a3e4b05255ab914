"""--null-data times compute, and leaves nothing that could pass for a model."""

import re
import signal

import pytest
from harness import PATIENCE, images, wait_for


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def results_in(folder):
    return [*folder.rglob("*.safetensors"), *folder.rglob("metrics.jsonl")]


@pytest.mark.parametrize(
    "how", [{}, {"program": "shardtrain-worker"}, {"ranks": 2}], ids=["orchestrate", "worker", "mpi"]
)
def test_it_prints_a_rate_and_leaves_a_real_run_as_it_is(project, how):
    project.set(train={"shards": 2}, merge={"every": 3}).run("-e", 1)
    before = files_in(project.folder / "work")
    for arguments in ([], ["--fresh"]):
        said = project.run("--null-data", *arguments, **how).stdout
        assert re.search(r"^compute [1-9][\d,.]* samples/s a worker", said, re.MULTILINE)
        assert "epoch 2/2  null data" in said
        assert "no model was trained" in said
        assert "loss" not in said
    assert before.items() <= files_in(project.folder / "work").items()
    assert results_in(project.folder / "work/null-data") == []
    assert "resuming in epoch 2" in project.run().stdout


def test_more_epochs_read_no_more(project):
    project.write("train.h5", images(2000))
    one, three = (project.bytes_read("--null-data", "-e", epochs) for epochs in (1, 3))
    assert 0 < one == three


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_one_has_published_nothing_and_cannot_be_resumed(project, ending):
    process = project.start("--null-data", "-e", 100_000, program="shardtrain-worker")
    wait_for(lambda: project.last_round("work/null-data") > 2, "some epochs")
    process.send_signal(ending)
    process.communicate(timeout=PATIENCE)
    folder = project.folder / "work/null-data"
    if ending == signal.SIGKILL:
        assert {path.relative_to(folder).parts[0] for path in results_in(folder)} == {"rounds"}
        assert "data.is_null" in project.run("-e", 100_000, work="work/null-data", status=2).stderr
    else:
        assert results_in(folder) == []


def test_what_it_does_not_go_with(project):
    assert "-o has none to write" in project.run("--null-data", "-o", "m.safetensors", status=2).stderr
    predicting = ["--null-data", "--weights", "m.safetensors", "--predict", "out.h5"]
    assert "--null-data times" in project.run(*predicting, program="shardtrain-worker", status=2).stderr

    project.run(work="work/null-data")
    outcome = project.outcome("work/null-data")
    assert "holds a trained model" in project.run("--null-data", status=2).stderr
    assert project.outcome("work/null-data") == outcome
