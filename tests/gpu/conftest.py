"""Tests that need a GPU. scripts/gpu-check runs each file as a stage, and with --device cpu rehearses them.

They import nothing but PyTorch, NumPy, h5py, safetensors and pytest, which is all that a GPU host must have.
"""

import json
import os

import pytest
import torch
from harness import Project


class ProjectWithoutYaml(Project):
    def config_text(self):
        return json.dumps(self.config, indent=1)


@pytest.fixture
def device(monkeypatch):
    if "SHARDTRAIN_DEVICE" not in os.environ and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    # TF32 would hide small faults in its rounding.
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    return os.environ.get("SHARDTRAIN_DEVICE", "cuda")


@pytest.fixture
def project(tmp_path, device):
    """It trains on the device in file order, with SGD, which unlike Adam does not magnify rounding."""
    made = ProjectWithoutYaml(tmp_path).set(
        data={"shuffle": False},
        train={"tf32": False, "optimizer": {"name": "sgd", "lr": 0.05, "momentum": 0.9}},
        launch={"device": device},
    )
    yield made
    made.close()
