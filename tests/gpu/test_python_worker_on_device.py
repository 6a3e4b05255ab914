import sys

import torch
from harness import ROOT


def test_a_python_loop_equals_the_built_in_worker(project, device):
    project.set(train={"shards": 2}, merge={"every": 4}).run(work="built-in")
    del project.config["model"], project.config["train"]["loss"], project.config["train"]["tf32"]
    project.config["worker"] = {
        "command": [sys.executable, str(ROOT / "tests/end_to_end/command_worker.py"), "sgd"]
    }
    done = project.set(train={"optimizer": {"lr": 0.05}}).run()
    assert ("on GPUs" in done.stdout) == (device == "cuda")
    torch.testing.assert_close(project.weights(), project.weights("built-in"), atol=1e-4, rtol=0)
