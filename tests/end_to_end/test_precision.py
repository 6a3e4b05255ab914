"""bf16 and fp16, judged by torch.autocast and GradScaler. The CPU runs the code that a GPU would."""

import numpy as np
import pytest
import torch
from mixed_precision import FACTOR, TYPES, PartlyExact, mixed, mixed_loop, perceptron
from reference import assert_same_weights, seeded
from safetensors.torch import load_file
from scripted import save_script
from torch import nn

ADAM = {"name": "adam", "lr": 3e-3}
DAMPED_SGD = {"name": "sgd", "lr": 1e-3, "momentum": 0.9, "dampening": 0.5}


def last_scale(project):
    state = load_file(max((project.folder / "work/checkpoints").iterdir()))
    return 2.0 ** (16 - state["optimizer/loss_scale/halvings"].item())


@pytest.mark.parametrize("scripted", [False, True])
def test_bf16_equals_autocast(project, scripted):
    mixed(project, "bf16")
    if scripted:
        save_script(project, seeded(perceptron))
    project.run()
    model, _ = mixed_loop(project)
    assert_same_weights(project.weights(), model)

    valid = nn.functional.cross_entropy(
        *(model(torch.tensor(project.valid["x"])), torch.tensor(project.valid["y"]))
    )
    assert project.metrics()[-1]["valid_loss"] == pytest.approx(FACTOR * valid.item(), rel=1e-5)
    project.run("--set", "train.precision=fp32", work="exact")
    assert (project.weights("exact")["1.weight"] - project.weights()["1.weight"]).abs().max() > 1e-4


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_scripted_model_s_own_autocast_blocks_act_as_in_python(project, precision):
    save_script(mixed(project, precision), seeded(PartlyExact))
    assert project.run().stderr == ""
    assert_same_weights(project.weights(), mixed_loop(project, make_model=PartlyExact)[0])


@pytest.mark.parametrize(
    ("train", "merge"),
    [
        ({"optimizer": ADAM}, {}),
        ({"optimizer": ADAM, "clip_grad_norm": 20}, {"every": 2, "optimizer_state": "keep"}),
        ({"optimizer": DAMPED_SGD}, {"every": 3}),
        ({"optimizer": ADAM}, {"mode": "mpi_gradients"}),
    ],
)
def test_fp16_skips_and_scales_as_grad_scaler_across_tasks(project, train, merge):
    mixed(project, "fp16", keep_epochs=1, **train).set(merge=merge).run()
    model, scale = mixed_loop(project)
    assert scale < 2**13
    assert_same_weights(project.weights(), model)
    if merge.get("optimizer_state") != "keep":
        assert last_scale(project) == scale


def test_the_loss_scale_doubles_after_2000_steady_steps(project):
    project.write("train.h5", {"x": np.ones((2001, 1), np.float32), "y": np.ones(2001, np.float32)})
    loss = {"name": "mse", "factor": 1e-3}
    project.set(
        data={"valid": None},
        model={"layers": [{"linear": 1}]},
        train={"precision": "fp16", "loss": loss, "batch_size": 2, "keep_epochs": 1},
    )
    project.run("-e", 1, program="shardtrain-worker")
    assert last_scale(project) == 2**16
    project.run("-e", 2, program="shardtrain-worker")
    assert last_scale(project) == 2**17


def test_gradients_that_overflow_at_every_scale_end_the_run(project):
    mixed(project, "fp16", batch_size=2).set(train={"loss": {"name": "cross_entropy", "factor": 1e25}})
    assert "overflow fp16 at every loss scale" in project.run(status=1).stderr


def test_fp16_starts_from_the_optimizer_state_of_a_run_without_it(project):
    mixed(project, "fp32", keep_epochs=1).run(work="first")
    (checkpoint,) = (project.folder / "first/checkpoints").iterdir()
    mixed(project, "fp16").set(model={"weights": str(checkpoint), "optimizer_state": str(checkpoint)}).run()
    assert project.metrics()[-1]["train_loss"] < project.metrics("first")[-1]["train_loss"]


def test_fp16_refuses_to_reset_its_scale_at_each_merge(project):
    mixed(project, "fp16").set(merge={"optimizer_state": "reset"})
    assert "would also reset fp16's loss scale" in project.run(status=2).stderr


@pytest.mark.parametrize("precision", TYPES)
def test_a_cnn_learns_in_half_precision_with_the_same_bits_on_any_pool(project, precision):
    project.set(train={"precision": precision, "epochs": 8, "shards": 3}, merge={"every": 2}).run("-p", 2)
    project.run(program="shardtrain-worker", work="alone")
    assert project.outcome() == project.outcome("alone")
    assert project.metrics()[-1]["train_loss"] < 0.8 * project.metrics()[0]["train_loss"]
