"""Needs a GPU, and the programs and Python of `scripts/build --cuda`: run `scripts/test --cuda -k gpu`."""

import os

import pytest
import torch
from reference import ShardedTraining, assert_same_weights, plain_loop, seeded, small_cnn

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
SGD = {"name": "sgd", "lr": 0.05, "momentum": 0.9}


@pytest.fixture
def on_gpu(project):
    return project.set(
        data={"shuffle": False}, train={"tf32": False, "optimizer": SGD}, launch={"device": "cuda"}
    )


def test_shards_on_a_gpu_equal_pytorch_on_the_cpu(on_gpu):
    assert "on GPUs" in on_gpu.set(merge={"every": 2}).run("-s", 3).stdout
    model = seeded(small_cnn)
    reference = ShardedTraining(
        model, on_gpu.config["train"], {"every": 2}, on_gpu.train["x"], on_gpu.train["y"]
    )
    for epoch in range(2):
        reference.run_epoch(epoch, shards=3)
    assert_same_weights(on_gpu.weights(), model, tolerance=1e-4)


def test_a_gpu_is_chosen_by_its_uuid(on_gpu):
    name = f"GPU-{torch.cuda.get_device_properties(0).uuid}"
    on_gpu.set(train={"cudnn_autotune": True}).run(env=os.environ | {"CUDA_VISIBLE_DEVICES": name})
    model = seeded(small_cnn)
    plain_loop(model, on_gpu.config["train"], on_gpu.train["x"], on_gpu.train["y"])
    assert_same_weights(on_gpu.weights(), model, tolerance=1e-4)


def test_a_hidden_gpu_is_an_error(on_gpu):
    assert "finds no GPU" in on_gpu.run(env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, status=2).stderr


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_on_a_gpu_stays_near_full_precision(on_gpu, precision):
    on_gpu.set(train={"epochs": 6}).run(work="full")
    on_gpu.run("--set", f"train.precision={precision}")
    assert on_gpu.model_bytes() != on_gpu.model_bytes("full")
    assert on_gpu.metrics()[-1]["train_loss"] == pytest.approx(
        on_gpu.metrics("full")[-1]["train_loss"], abs=0.1
    )


@pytest.mark.parametrize("mode", ["mpi_gradients", "mpi_weights"])
def test_ranks_on_gpus_equal_ranks_on_the_cpu(on_gpu, mode):
    on_gpu.set(merge={"mode": mode}).run(ranks=2)
    on_gpu.run("--set", "launch.device=cpu", ranks=2, work="cpu")
    torch.testing.assert_close(on_gpu.weights(), on_gpu.weights("cpu"), atol=1e-4, rtol=0)
