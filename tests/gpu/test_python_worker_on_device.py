import os
import sys

import pytest
import torch
from harness import ROOT, run_program


def test_a_python_loop_equals_the_built_in_worker(project, device):
    project.set(train={"shards": 2}, merge={"every": 4}).run(work="built-in")
    del project.config["model"], project.config["train"]["loss"], project.config["train"]["tf32"]
    project.config["worker"] = {
        "command": [sys.executable, str(ROOT / "tests/end_to_end/command_worker.py"), "sgd"]
    }
    done = project.set(train={"optimizer": {"lr": 0.05}}).run()
    assert ("on GPUs" in done.stdout) == (device == "cuda")
    torch.testing.assert_close(project.weights(), project.weights("built-in"), atol=1e-4, rtol=0)


def test_a_script_learns_alike_on_one_worker_and_on_two(project, device):
    (project.folder / "text").write_bytes(b"the quick brown fox jumps over the lazy dog; " * 500)
    script = [sys.executable, ROOT / "examples/script/transformer.py", "text", "--epochs", 2, "--steps", 20]
    flags = [
        "-s",
        2,
        "--set",
        "merge.every=10",
        "--set",
        f"launch.device={device}",
        "--set",
        "launch.threads=1",
    ]
    variables = os.environ | {"PYTHONPATH": str(ROOT / "python")}
    for workers in ("1", "2"):
        arguments = [*flags, "-p", workers, "-w", workers, "--", *script]
        done = run_program("orchestrate", *arguments, cwd=project.folder, env=variables)
        assert ("on GPUs" in done.stdout) == (device == "cuda")
    one, two = (project.metrics(work)[-1]["valid_loss"] for work in ("1", "2"))
    assert one < 3
    assert two == pytest.approx(one, rel=1e-3)
