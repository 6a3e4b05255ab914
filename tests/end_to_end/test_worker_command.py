"""Any program as the worker."""

import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch
from harness import ROOT, is_running, require, run_program, wait_for
from reference import seeded, small_cnn
from safetensors.torch import save_file

LOOP = [sys.executable, str(Path(__file__).with_name("command_worker.py"))]

# Answers one task by copying its weights, and ends.
ONE_SHOT = r"""
read -r task
field() { sed -E "s/.*\"$1\":\"?([^\",]*).*/\1/" <<<"$task"; }
[[ $(field output) == null ]] || cp "${SOURCE:-start.safetensors}" "$(field output)"
echo "@shardtrain ${ANSWER:-{\"loss\": 2\}}"
"""


def use_command(project, command):
    del project.config["model"], project.config["train"]["loss"], project.config["train"]["optimizer"]
    project.config["worker"] = {"command": command}
    return project


def test_a_python_loop_equals_the_built_in_worker(project):
    project.set(
        data={"valid": {"fraction": 0.2}},
        train={"shards": 3, "schedule": "cosine", "optimizer": {"name": "sgd", "lr": 0.05, "momentum": 0.9}},
        merge={"every": 2},
    ).run(work="built-in")
    use_command(project, [*LOOP, "sgd"]).set(train={"optimizer": {"lr": 0.05}}).run("-p", 1)
    torch.testing.assert_close(project.weights(), project.weights("built-in"), atol=1e-5, rtol=0)
    for key in ("train_loss", "valid_loss", "valid_accuracy"):
        assert project.metrics()[-1][key] == pytest.approx(project.metrics("built-in")[-1][key], abs=1e-5)
    assert project.worker_logs().count("started") <= 1


def test_failures_and_slurm_change_no_bit(project, on):
    run = on("slurm")
    use_command(project, [*LOOP, "dropout"]).set(train={"shards": 2, "epochs": 2}, merge={"every": 4})
    project.config["data"] = {"train": {"samples": 103}, "valid": {"samples": 41}}
    project.run(program="shardtrain-worker", work="alone")
    for fault in ("raise", "kill"):
        (project.folder / fault).touch()
    warnings = run.run().stderr
    assert "the disk is on fire" in warnings
    assert project.retries() == 2
    assert project.outcome() == project.outcome("alone")
    assert run.cluster.queue() == []


def test_parameter_groups_keep_their_ratio_and_metrics_may_lack_a_value(project):
    use_command(project, [*LOOP, "groups"]).set(train={"optimizer": {"lr": 0.05}}).run()
    start = seeded(small_cnn).state_dict()
    assert torch.equal(project.weights()["0.weight"], start["0.weight"])
    assert not torch.equal(project.weights()["4.weight"], start["4.weight"])
    assert (project.metrics()[-1]["valid_sometimes"], project.metrics()[-1]["valid_never"]) == (0.5, None)

    project.config["data"] = {"train": {"samples": 50}}
    assert (
        "50 samples, but the data set 103"
        in project.run("--fresh", "--set", "launch.retries=0", status=1).stderr
    )


def test_weights_that_are_not_finite_are_never_merged(project):
    (project.folder / "nan").touch()
    assert "0.weight is no longer finite" in use_command(project, LOOP).run(status=1).stderr
    assert project.weights()["0.weight"].isfinite().all()
    assert len(project.metrics()) == 1


@pytest.fixture
def one_shot(project):
    save_file({"w": torch.ones(3)}, project.folder / "start.safetensors")
    save_file({"w": torch.ones(4)}, project.folder / "other.safetensors")
    (project.folder / "worker.sh").write_text(ONE_SHOT)
    return use_command(project, "bash worker.sh")


def test_a_shell_script_that_does_one_task_a_start(one_shot):
    one_shot.run("-s", 3)
    assert [(line["train_loss"], line["valid_loss"], line["retries"]) for line in one_shot.metrics()] == [
        (2, 2, 0)
    ] * 2
    assert list(one_shot.folder.glob("work/**/*.shardtrain-tmp")) == []


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("no-such-program", "no-such-program: command not found"),
        ("true", "exited with status 0 without an answer"),
        ("""ANSWER='{"error": "no licence"}' bash worker.sh""", "worker.command: no licence"),
        ("""ANSWER='{"loss": NaN}' bash worker.sh""", "null for a number that is not finite"),
        ("ANSWER={} bash worker.sh", "expected a number as loss"),
        ("SOURCE=worker.sh bash worker.sh", "output cannot be merged"),
    ],
)
def test_a_program_that_breaks_the_protocol(one_shot, command, words):
    one_shot.config["worker"]["command"] = command
    assert words in one_shot.run("--set", "launch.retries=0", status=1).stderr


def test_other_tensors_than_the_runs_are_refused(one_shot):
    one_shot.run()
    one_shot.config["worker"]["command"] = "SOURCE=other.safetensors bash worker.sh"
    assert "'w'" in one_shot.run("-e", 3, "--set", "launch.retries=0", status=1).stderr


@pytest.mark.parametrize(
    "setting",
    [
        "train.loss=mse",
        "merge.mode=mpi_weights",
        "data.inputs[0].scale=2",
        "train.optimizer=sgd",
        "train.schedule=cosine",
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(one_shot, setting):
    assert setting.split("=")[0].removesuffix(".scale") in one_shot.run(
        "--set", setting, status=2
    ).stderr.replace("--set " + setting, "")


@pytest.mark.parametrize("signal", [2, 9])
@pytest.mark.parametrize(
    ("section", "key", "code"),
    [
        ("worker", "command", "sleep 1000"),
        ("worker", "command", "cd . && sleep 1000 2>&1 | cat; echo done"),
        ("launch", "setup", "sleep 1000"),
    ],
    ids=["one word", "pipeline", "setup"],
)
def test_the_program_ends_with_its_orchestrator(one_shot, signal, section, key, code):
    one_shot.config.setdefault(section, {})[key] = code
    orchestrator = one_shot.start()

    def sleepers():
        return [
            child
            for child in psutil.Process(orchestrator.pid).children(recursive=True)
            if is_running(child) and child.name() == "sleep"
        ]

    (sleeper,) = wait_for(sleepers, "the program")
    orchestrator.send_signal(signal)
    wait_for(lambda: not is_running(sleeper), "it to end")


def test_the_python_example_learns_fashion_mnist(project):
    require(Path("/usr/share/datasets/fashion-mnist").exists(), "Debian's dataset-fashion-mnist")
    shutil.copytree(ROOT / "examples/python_worker", project.folder / "examples/python_worker")
    (project.folder / "python").symlink_to(ROOT / "python")
    (project.folder / "scripts").mkdir()
    (project.folder / "scripts/python").write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    (project.folder / "scripts/python").chmod(0o755)
    subprocess.run([sys.executable, ROOT / "scripts/idx_to_hdf5.py"], cwd=project.folder, check=True)
    run_program("orchestrate", "-c", "examples/python_worker/config.yaml", "-e", 1, cwd=project.folder)
    assert project.metrics()[-1]["valid_accuracy"] > 0.83


def test_no_process_but_the_users_loads_libtorch_or_mpi(one_shot):
    # The command's parent is the worker, whose parent is the orchestrator.
    maps = "cat /proc/$PPID/maps /proc/$(awk '/^PPid/ {print $2}' /proc/$PPID/status)/maps >>maps"
    one_shot.config["worker"]["command"] = maps + ONE_SHOT
    one_shot.run()
    files = {Path(line.split()[-1]).name for line in (one_shot.folder / "maps").read_text().splitlines()}
    assert {"orchestrate", "shardtrain-worker"} <= files
    assert not [name for name in files if name.startswith(("libtorch", "libc10", "libmpi", "libshardtrain"))]


TASKS = """\
import numpy, shardtrain, torch
x, own = torch.randn(103, 4), numpy.random.RandomState(1)
model = torch.nn.Sequential(torch.nn.BatchNorm1d(4), torch.nn.utils.spectral_norm(torch.nn.Linear(4, 4)))
model[0].eval()
model.modes = torch.nn.Parameter(torch.ones(4, dtype=torch.cfloat))
optimizer = torch.optim.Adam(model.parameters())
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
scaler = torch.amp.GradScaler('cpu')
for task in shardtrain.tasks(model, optimizer):
    for samples in task.steps():
        loss = (model(x[samples] + own.rand()) * (model.modes if 3 in samples else 1)).abs().mean()
        if task.training:
            optimizer.zero_grad(); loss.backward(); optimizer.step()
            scaler.scale(loss); scaler.update(2.0)
        task.record(loss, epoch=task.epoch)
    if task.epoch == 2:
        scheduler.step()
"""


def test_tasks_keeps_frozen_parts_merges_rare_and_complex_weights_and_names_lost_state(project):
    (project.folder / "loop.py").write_text(TASKS)
    use_command(project, f"PYTHONPATH={ROOT / 'python'} {sys.executable} loop.py")
    said = project.run("-s", 2, "-p", 1, "-e", 3, "--set", "launch.retries=0", status=1).stderr
    assert "training changes scheduler (StepLR)" in said
    assert said.count("own is a generator") == said.count("spectral norms") == said.count("own scaler") == 1
    assert [line["valid_epoch"] for line in project.metrics()] == [0, 1]
    weights = project.weights()
    assert not weights["0.running_mean"].any()
    assert weights["modes"].real.max() < 1
    assert weights["1.weight_u"].norm() == pytest.approx(1, abs=1e-6)
