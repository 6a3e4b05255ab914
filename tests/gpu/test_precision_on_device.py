"""Each precision, judged by PyTorch on the same device."""

from functools import partial

import pytest
import torch
from mixed_precision import PartlyExact, mixed, mixed_loop
from reference import assert_same_weights, seeded
from scripted import save_script

SGD = {"name": "sgd", "lr": 1e-3, "momentum": 0.9}


def distance(weights, model):
    return torch.cat([(weights[name] - value).flatten() for name, value in model.state_dict().items()]).norm()


def test_fp32_equals_pytorch(project, device):
    mixed(project, "fp32", optimizer=SGD).run()
    assert_same_weights(project.weights(), mixed_loop(project, device)[0])


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_is_much_nearer_to_autocast_than_fp32_is(project, device, precision):
    exact, _ = mixed_loop(mixed(project, "fp32", optimizer=SGD), device)
    mixed(project, precision, optimizer=SGD).run()
    expected, _ = mixed_loop(project, device)
    # A last bit of difference can tip a rounding to 16 bits, so the two need not be equal.
    assert distance(project.weights(), expected) < 0.3 * distance(exact.state_dict(), expected)


def test_a_scripted_model_s_own_autocast_blocks_act_as_in_python(project, device):
    make_model = partial(PartlyExact, device)
    save_script(mixed(project, "bf16", optimizer=SGD), seeded(make_model))
    project.run()
    assert_same_weights(project.weights(), mixed_loop(project, device, make_model)[0], tolerance=2e-3)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_cnn_in_half_precision_stays_near_full_precision(project, precision):
    project.set(train={"epochs": 6}).run(work="full")
    project.run("--set", f"train.precision={precision}")
    assert project.model_bytes() != project.model_bytes("full")
    assert project.metrics()[-1]["train_loss"] == pytest.approx(
        project.metrics("full")[-1]["train_loss"], abs=0.1
    )
