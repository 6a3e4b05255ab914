"""The event file, as TensorBoard itself reads it."""

import copy
import json
import re
import signal
import subprocess
import urllib.request
from pathlib import Path

import numpy as np
import pytest
import torch
from faults import cut_short, flip_a_bit, make_many_rounds, start_and_reach
from harness import PATIENCE, TOOLS, images, require, wait_for
from reference import make_optimizer, seeded, small_cnn, train_step
from torch.nn.utils import parameters_to_vector


def curves(project, work="work"):
    require((TOOLS / "tensorboard").exists(), "TensorBoard, which scripts/test installs")
    command = [
        TOOLS / "python",
        Path(__file__).with_name("read_events.py"),
        project.folder / work / "tensorboard",
    ]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def exact_curves(project, work="work"):
    return {tag: curve for tag, curve in curves(project, work).items() if not tag.startswith("speed/")}


def event_file(project):
    (path,) = (project.folder / "work/tensorboard").iterdir()
    return path


def test_every_round_and_epoch_has_its_points(project):
    project.set(
        train={"shards": 2, "schedule": {"name": "piecewise", "boundaries": [7], "values": [0.01, 0.002]}}
    )
    project.set(merge={"every": 5}).run()
    found, metrics = curves(project), project.metrics()
    each_round = [
        "train/loss",
        "train/learning_rate",
        "train/gradient_norm",
        "train/shard_drift",
        "shard_loss",
    ]
    each_round += ["shard_loss/0", "shard_loss/1", "speed/samples_per_second", "speed/data_wait_fraction"]
    assert {tag: [step for step, _ in curve] for tag, curve in found.items()} == {
        **{tag: [5, 7, 12, 14] for tag in each_round},
        "valid/loss": [7, 14],
        "valid/accuracy": [7, 14],
    }

    values = {tag: [value for _, value in curve] for tag, curve in found.items()}
    assert values["train/learning_rate"] == pytest.approx([0.01, 0.01, 0.002, 0.002])
    for name in ("loss", "accuracy"):
        assert values[f"valid/{name}"] == pytest.approx([line[f"valid_{name}"] for line in metrics])
    assert np.average(values["train/loss"][:2], weights=[80, 23]) == pytest.approx(metrics[0]["train_loss"])
    rates = values["speed/samples_per_second"]
    assert 80 / rates[0] + 23 / rates[1] == pytest.approx(metrics[0]["seconds"])


@pytest.mark.parametrize(
    ("merge", "how"),
    [({}, {}), ({}, {"program": "shardtrain-worker"}), ({}, {"ranks": 3}), ({"split_above": "1M"}, {})],
    ids=["averager", "alone", "mpi", "parts"],
)
def test_shard_losses_gradient_norm_and_drift_equal_pytorchs(project, merge, how):
    def wide():
        return torch.nn.Sequential(*small_cnn(), torch.nn.Linear(3, 20_000))

    data = project.write("train.h5", images(23))
    project.config["model"]["layers"].append({"linear": 20_000})
    train = {"shards": 3, "epochs": 1, "clip_grad_norm": 0.01, "optimizer": {"name": "sgd", "lr": 20}}
    project.set(data={"shuffle": False}, train=train, merge=merge, launch={"at_once": 2}).run(**how)

    start, settings = seeded(wide), project.config["train"]
    losses, norms, trained = [], [], []
    for rows in np.array_split(np.arange(23), 3):
        x, y = torch.tensor(data["x"][rows]), torch.tensor(data["y"][rows])
        unclipped, model = copy.deepcopy(start), copy.deepcopy(start)
        torch.nn.functional.cross_entropy(unclipped(x), y).backward()
        norms.append(
            float(torch.cat([parameter.grad.flatten() for parameter in unclipped.parameters()]).norm())
        )
        losses.append(train_step(model, make_optimizer(model, settings), settings, x, y, 20))
        trained.append(parameters_to_vector(model.parameters()).detach().double().numpy())
    squares = ((trained - np.average(trained, axis=0, weights=[8, 8, 7])) ** 2).sum(axis=1)

    found = {tag: value for tag, ((_, value),) in curves(project).items()}
    assert [found[f"shard_loss/{shard}"] for shard in range(3)] == pytest.approx(losses, rel=1e-5)
    assert found["train/gradient_norm"] == pytest.approx(np.mean(norms), rel=1e-4)
    assert found["train/shard_drift"] == pytest.approx(
        np.average(squares, weights=[8, 8, 7]) ** 0.5, rel=1e-3
    )


def test_a_histogram_covers_the_shards_that_get_no_curve(project):
    project.write("train.h5", images(200))
    project.set(data={"valid": None}, train={"shards": 100, "epochs": 1}).run(program="shardtrain-worker")
    found = curves(project)
    assert sum(tag.startswith("shard_loss/") for tag in found) == 64
    ((_, histogram),) = found["shard_loss"]
    assert histogram["num"] == sum(histogram["bucket"]) == 100
    assert histogram["sum"] / 100 == pytest.approx(project.metrics()[0]["train_loss"])


def test_kills_and_resumes_leave_the_curves_of_an_undisturbed_run(project):
    make_many_rounds(project).run(work="calm", program="shardtrain-worker")
    for last_round, ending in ((20, signal.SIGKILL), (60, signal.SIGTERM), (110, signal.SIGKILL)):
        orchestrator = start_and_reach(project, last_round)
        orchestrator.send_signal(ending)
        orchestrator.wait(PATIENCE)
    project.run()
    found = exact_curves(project)
    assert [step for step, _ in found["train/loss"]] == list(range(1, 211))
    assert found == exact_curves(project, "calm")


@pytest.mark.parametrize("damage", ["torn record", "lost commit"])
def test_damage_doubles_and_drops_no_point(project, damage):
    project.set(train={"shards": 2}, merge={"every": 5}).run("-e", 3, work="calm")
    project.run("-e", 2)
    if damage == "torn record":
        cut_short(event_file(project))
    else:
        flip_a_bit(max((project.folder / "work/commits").iterdir()))
    project.run("-e", 3)
    assert exact_curves(project) == exact_curves(project, "calm")


def test_a_fresh_run_starts_new_curves(project):
    project.run("-e", 3)
    project.run("-e", 1, "--fresh")
    assert [step for step, _ in curves(project)["train/loss"]] == [13]


def test_a_file_that_cannot_be_written_costs_a_warning_and_no_more(project):
    project.run("-e", 1)
    path, other = event_file(project), project.folder / "precious"
    other.write_text("mine")
    path.unlink()
    path.symlink_to(other)
    assert project.run("-e", 3).stderr.count("the statistics may have gaps") == 1
    assert len(project.metrics()) == 3
    assert other.read_text() == "mine"


def test_a_link_in_place_of_the_directory_is_not_followed_and_stops_no_run(project):
    for name in ("work", "elsewhere"):
        (project.folder / name).mkdir()
    (project.folder / "work/tensorboard").symlink_to(project.folder / "elsewhere")
    assert "tensorboard is a link" in project.run().stderr
    assert len(project.metrics()) == 2
    assert not list((project.folder / "elsewhere").iterdir())


def test_a_running_tensorboard_follows_a_resumed_run(project):
    require((TOOLS / "tensorboard").exists(), "TensorBoard, which scripts/test installs")
    project.run("-e", 1)
    log = project.folder / "tensorboard.log"
    command = [TOOLS / "tensorboard", "--logdir=work/tensorboard", "--host=127.0.0.1", "--port=0"]
    with log.open("w") as output:
        options = ["--reload_interval=1", "--load_fast=false"]
        project.processes.append(subprocess.Popen([*command, *options], cwd=project.folder, stderr=output))
    address = wait_for(lambda: re.search(r"http://127\.0\.0\.1:\d+/", log.read_text()), "TensorBoard")[0]

    def ask(path):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address + path) as answer:
            return json.load(answer)

    wait_for(lambda: "valid/loss" in ask("data/plugin/scalars/tags").get(".", {}), "the first epoch")
    project.run("-e", 3)
    query = "data/plugin/scalars/scalars?run=.&tag=valid/loss"
    wait_for(lambda: len(ask(query)) >= 3, "the later epochs")
    assert [step for _, step, _ in ask(query)] == [13, 26, 39]
