"""Each layer against its torch.nn twin: initial weights, training and evaluation."""

import numpy as np
import pytest
import torch
import yaml
from reference import assert_same_weights, plain_loop, seeded
from safetensors.torch import load_file
from torch import nn

ACTIVATIONS = {
    "relu": nn.ReLU(),
    "leaky_relu": nn.LeakyReLU(),
    "{leaky_relu: 0.3}": nn.LeakyReLU(0.3),
    "{elu: 0.5}": nn.ELU(0.5),
    "selu": nn.SELU(),
    "gelu": nn.GELU(),
    "silu": nn.SiLU(),
    "mish": nn.Mish(),
    "tanh": nn.Tanh(),
    "sigmoid": nn.Sigmoid(),
    "softplus": nn.Softplus(),
    "softmax": nn.Softmax(1),
    "log_softmax": nn.LogSoftmax(1),
}

CASES = {
    **{
        name: (
            (5,),
            f"[linear: 4, {name}, linear: 2]",
            lambda m=module: [nn.Linear(5, 4), m, nn.Linear(4, 2)],
        )
        for name, module in ACTIVATIONS.items()
    },
    "dense": (
        (5,),
        """[batch_norm: {affine: no}, relu, linear: {out: 6, bias: off}, layer_norm, relu, dropout: 0,
            linear: 2]""",
        lambda: [
            nn.BatchNorm1d(5, affine=False),
            nn.ReLU(),
            nn.Linear(5, 6, bias=False),
            nn.LayerNorm(6),
            nn.ReLU(),
            nn.Dropout(0),
            nn.Linear(6, 2),
        ],
    ),
    "1-D": (
        (3, 25),
        """[conv1d: {out: 4, kernel: 3, stride: 2, dilation: 2}, batch_norm: {momentum: 0.3, eps: 1e-2}, relu,
            max_pool: {kernel: 3, stride: 1, padding: 1}, avg_pool: 2, layer_norm: {axes: 1}, linear: 6, relu,
            adaptive_avg_pool: 2, flatten, linear: 2]""",
        lambda: [
            nn.Conv1d(3, 4, 3, stride=2, dilation=2),
            nn.BatchNorm1d(4, momentum=0.3, eps=1e-2),
            nn.ReLU(),
            nn.MaxPool1d(3, 1, 1),
            nn.AvgPool1d(2),
            nn.LayerNorm(5),
            nn.Linear(5, 6),
            nn.ReLU(),
            nn.AdaptiveAvgPool1d(2),
            nn.Flatten(),
            nn.Linear(8, 2),
        ],
    ),
    "2-D": (
        (1, 9, 8),
        """[batch_norm, conv2d: {out: 4, kernel: [3, 2], padding: same}, group_norm: 2, relu,
            zero_pad: [0, 1, 2, 0], conv2d: {out: 6, kernel: 3, groups: 2, stride: [2, 1], padding: [0, 1]},
            layer_norm, relu, avg_pool: {kernel: 2, padding: 1}, conv2d: {out: 3, kernel: 1},
            adaptive_avg_pool: [2, 1], flatten, linear: 2]""",
        lambda: [
            nn.BatchNorm2d(1),
            nn.Conv2d(1, 4, (3, 2), padding="same"),
            nn.GroupNorm(2, 4),
            nn.ReLU(),
            nn.ZeroPad2d((0, 1, 2, 0)),
            nn.Conv2d(4, 6, 3, groups=2, stride=(2, 1), padding=(0, 1)),
            nn.LayerNorm((6, 5, 9)),
            nn.ReLU(),
            nn.AvgPool2d(2, padding=1),
            nn.Conv2d(6, 3, 1),
            nn.AdaptiveAvgPool2d((2, 1)),
            nn.Flatten(),
            nn.Linear(6, 2),
        ],
    ),
    "3-D": (
        (2, 8, 6, 7),
        """[conv3d: {out: 4, kernel: 3, padding: 1}, batch_norm, relu, max_pool: [2, 1, 2],
            conv3d: {out: 3, kernel: 2}, avg_pool: 2, adaptive_avg_pool: 1, flatten, linear: 2]""",
        lambda: [
            nn.Conv3d(2, 4, 3, padding=1),
            nn.BatchNorm3d(4),
            nn.ReLU(),
            nn.MaxPool3d((2, 1, 2)),
            nn.Conv3d(4, 3, 2),
            nn.AvgPool3d(2),
            nn.AdaptiveAvgPool3d(1),
            nn.Flatten(),
            nn.Linear(3, 2),
        ],
    ),
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("case", CASES)
def test_layers_equal_the_same_sequential(project, case):
    shape, layers, modules = CASES[case]
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((20, *shape), np.float32), rng.standard_normal((20, 2), np.float32)
    project.write("train.h5", {"x": x, "y": y})
    project.set(
        data={"shuffle": False, "valid": "train.h5"},
        model={"layers": yaml.safe_load(layers)},
        train={"loss": "mse", "seed": 5, "optimizer": {"name": "sgd", "lr": 0.05, "momentum": 0.5}},
    ).run()

    model = seeded(lambda: nn.Sequential(*modules()), seed=5)
    plain_loop(model, project.config["train"], x, y)
    assert_same_weights(project.weights(), model)
    loss = nn.functional.mse_loss(model.eval()(torch.tensor(x)), torch.tensor(y))
    assert project.metrics()[-1]["valid_loss"] == pytest.approx(loss.item(), abs=1e-5)


@pytest.mark.parametrize(
    ("layer", "module", "judge"),
    # Batch norm has kernels of its own, and so meets a stricter judge than PyTorch in 32 bits.
    [
        ("batch_norm", lambda: nn.BatchNorm2d(4), torch.float64),
        ({"group_norm": 2}, lambda: nn.GroupNorm(2, 4), torch.float32),
    ],
    ids=["batch", "group"],
)
def test_normalisation_stays_accurate_on_large_images_far_from_zero(project, layer, module, judge):
    rng = np.random.default_rng(0)
    x, y = (100 + rng.standard_normal((8, 4, 384, 384))).astype(np.float32), rng.standard_normal((8, 2))
    project.write("train.h5", {"x": x, "y": y.astype(np.float32)})
    project.set(
        data={"shuffle": False, "valid": None},
        model={"layers": [layer, "relu", {"avg_pool": 192}, "flatten", {"linear": 2}]},
        train={"loss": "mse", "optimizer": {"name": "sgd", "lr": 0.5}},
    ).run()

    model = seeded(
        lambda: nn.Sequential(module(), nn.ReLU(), nn.AvgPool2d(192), nn.Flatten(), nn.Linear(16, 2))
    )
    plain_loop(model.to(judge), project.config["train"], torch.tensor(x).to(judge), torch.tensor(y).to(judge))
    assert_same_weights(project.weights(), model.float(), tolerance=1e-4)


def test_dropout_drops_its_share_anew_at_each_step_and_only_in_training(project):
    # With this loss, a weight moves by the same amount at each step at which its input is not dropped.
    inputs, steps, rate = 4000, 4, 0.01
    project.write(
        "train.h5", {"x": np.ones((steps, inputs), np.float32), "y": np.full(steps, 1e4, np.float32)}
    )
    project.set(
        data={"valid": "train.h5"},
        model={"layers": [{"dropout": 0.25}, {"linear": {"out": 1, "bias": False}}]},
        train={"loss": "mae", "epochs": 1, "batch_size": 1, "optimizer": {"name": "sgd", "lr": rate}},
    ).run()

    weights = project.weights()["1.weight"]
    times_kept = (weights - seeded(lambda: nn.Linear(inputs, 1, bias=False)).weight.detach()) / (rate / 0.75)
    assert (times_kept - times_kept.round()).abs().max() < 1e-3
    assert times_kept.mean() == pytest.approx(steps * 0.75, abs=0.06)
    assert times_kept.var() == pytest.approx(steps * 0.75 * 0.25, abs=0.1)
    assert project.metrics()[0]["valid_mae"] == pytest.approx(1e4 - weights.sum().item(), abs=0.01)


def cosmoflow_of_32_voxels(channels):
    def normalise(size):
        return nn.BatchNorm3d(size, eps=1e-3, momentum=0.01)

    def block(before, after, stride=1):
        return [nn.Conv3d(before, after, 3, stride, padding=int(stride == 1)), normalise(after), nn.ReLU()]

    return nn.Sequential(
        normalise(channels),
        *[
            *block(channels, 16),
            nn.AvgPool3d(2),
            *block(16, 32),
            nn.AvgPool3d(2),
            *block(32, 64),
            nn.AvgPool3d(2),
        ],
        *[nn.ZeroPad3d((0, 1) * 3), *block(64, 128, stride=2), nn.AvgPool3d(2)],
        *[*block(128, 256), nn.AvgPool3d(1), *block(256, 256), *block(256, 256)],
        *[nn.Flatten(), nn.Dropout(0.05), nn.Linear(256, 2048), nn.Dropout(0.05), nn.ReLU()],
        *[nn.Linear(2048, 256), nn.Dropout(0.05), nn.ReLU(), nn.Linear(256, 4)],
    )


def test_cosmoflow_on_small_cubes(project):
    rng = np.random.default_rng(0)
    cubes, targets = rng.poisson(3, (8, 32, 32, 32, 3)).astype(np.uint16), rng.uniform(-1, 1, (8, 4))
    project.write("train.h5", {"x": cubes, "y": targets.astype(np.float32)})
    project.config["model"] = {"builtin": "cosmoflow"}
    project.set(
        data={"valid": "train.h5", "inputs": [{"dataset": "x", "channels": "last"}]},
        train={"loss": "mse", "epochs": 1, "batch_size": 4},
    ).run("-s", 2)

    model = cosmoflow_of_32_voxels(channels=3).eval()
    model.load_state_dict(project.weights(), strict=True)
    output = model(torch.tensor(cubes.astype(np.float32)).permute(0, 4, 1, 2, 3))
    assert project.metrics()[0]["valid_mae"] == pytest.approx(
        np.abs(output.detach().numpy() - targets).mean(), abs=1e-5
    )

    (initial_file,) = (project.folder / "work/rounds/00000000").glob("*.safetensors")
    initial = load_file(initial_file)
    glorot_bound = (6 / (27 * (16 + 32))) ** 0.5
    assert initial["5.weight"].abs().max() == pytest.approx(glorot_bound, rel=0.01)
    assert not initial["5.bias"].any()
