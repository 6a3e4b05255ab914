"""The layers that the CPU runs together or by another route, judged by PyTorch in 64 bits."""

import numpy as np
import pytest
import torch
import yaml
from reference import assert_same_weights, plain_loop, seeded
from torch import nn

# 11 channels take both the vector and the scalar path, and odd sides leave pixels out of the pooling.
CASES = {
    "norm, relu, maximum": (
        (2, 9, 7),
        "[conv2d: {out: 11, kernel: 1}, batch_norm, relu, max_pool: 2]",
        lambda: [nn.Conv2d(2, 11, 1), nn.BatchNorm2d(11), nn.ReLU(), nn.MaxPool2d(2)],
    ),
    "norm, leak, mean of a volume": (
        (2, 5, 7, 6),
        "[conv3d: {out: 16, kernel: 1}, batch_norm, leaky_relu: 0.2, avg_pool: [2, 3, 2]]",
        lambda: [nn.Conv3d(2, 16, 1), nn.BatchNorm3d(16), nn.LeakyReLU(0.2), nn.AvgPool3d((2, 3, 2))],
    ),
    "a leak that changes the winner": (
        (2, 4, 5, 4),
        "[conv3d: {out: 11, kernel: 1}, leaky_relu: -2, max_pool: 2]",
        lambda: [nn.Conv3d(2, 11, 1), nn.LeakyReLU(-2), nn.MaxPool3d(2)],
    ),
    "few channels, whose neighbours share a vector": (
        (2, 7, 8),
        """[conv2d: {out: 3, kernel: 1}, batch_norm: {affine: no}, relu, max_pool: [2, 1],
            conv2d: {out: 6, kernel: 1}, batch_norm, relu]""",
        lambda: [
            *[nn.Conv2d(2, 3, 1), nn.BatchNorm2d(3, affine=False), nn.ReLU(), nn.MaxPool2d((2, 1))],
            *[nn.Conv2d(3, 6, 1), nn.BatchNorm2d(6), nn.ReLU()],
        ],
    ),
    "overlapping windows between rectifiers": (
        (2, 6, 6),
        """[conv2d: {out: 4, kernel: 1}, relu, max_pool: {kernel: 3, stride: 1}, leaky_relu,
            conv2d: {out: 4, kernel: 1}, leaky_relu, avg_pool: {kernel: 2, stride: 1}]""",
        lambda: [
            *[nn.Conv2d(2, 4, 1), nn.ReLU(), nn.MaxPool2d(3, 1), nn.LeakyReLU()],
            *[nn.Conv2d(4, 4, 1), nn.LeakyReLU(), nn.AvgPool2d(2, 1)],
        ],
    ),
    "many blocks of rows": (
        (1, 70, 66),
        "[conv2d: {out: 8, kernel: 1}, batch_norm, leaky_relu: 0.9, avg_pool: [35, 3]]",
        lambda: [nn.Conv2d(1, 8, 1), nn.BatchNorm2d(8), nn.LeakyReLU(0.9), nn.AvgPool2d((35, 3))],
    ),
    "a normalised input of 12 channels": (
        (12, 4, 5, 4),
        "[batch_norm, conv3d: {out: 4, kernel: 3, padding: 1}, tanh]",
        lambda: [nn.BatchNorm3d(12), nn.Conv3d(12, 4, 3, padding=1), nn.Tanh()],
    ),
    "a normalised input, padded on one side": (
        (3, 5, 6),
        "[batch_norm, conv2d: {out: 4, kernel: 2, padding: same, bias: no}, tanh]",
        lambda: [nn.BatchNorm2d(3), nn.Conv2d(3, 4, 2, padding="same", bias=False), nn.Tanh()],
    ),
    "few patches": (
        (3, 5, 4),
        """[conv2d: {out: 40, kernel: [3, 2], stride: 2, dilation: [2, 1], padding: [2, 1]}, relu,
            conv2d: {out: 36, kernel: 2, padding: same, bias: no}, batch_norm]""",
        lambda: [
            *[nn.Conv2d(3, 40, (3, 2), 2, (2, 1), (2, 1)), nn.ReLU()],
            *[nn.Conv2d(40, 36, 2, padding="same", bias=False), nn.BatchNorm2d(36)],
        ],
    ),
    "few patches of a volume": (
        (2, 2, 1, 3),
        "[conv3d: {out: 24, kernel: 3, padding: 1}, tanh, conv3d: {out: 8, kernel: 3, padding: [1, 1, 0]}]",
        lambda: [nn.Conv3d(2, 24, 3, padding=1), nn.Tanh(), nn.Conv3d(24, 8, 3, padding=(1, 1, 0))],
    ),
}


def train_both(project, case, x, frozen=(), arguments=()):
    shape, layers, modules = CASES[case]
    y = np.random.default_rng(1).standard_normal((len(x), 2), np.float32)
    project.write("train.h5", {"x": x, "y": y})
    project.set(
        data={"shuffle": False, "valid": "train.h5"},
        model={"layers": [*yaml.safe_load(layers), "flatten", {"linear": 2}]},
        train={"loss": "mse", "optimizer": {"name": "sgd", "lr": 0.004}},
    )
    if frozen:
        project.set(model={"freeze": list(frozen)})
    project.run(*arguments, program="shardtrain-worker")

    features = nn.Sequential(*modules())(torch.zeros(2, *shape))[0].numel()
    model = seeded(lambda: nn.Sequential(*modules(), nn.Flatten(), nn.Linear(features, 2))).double()
    for name in frozen:
        model.get_parameter(name).requires_grad_(False)
    x, y = torch.tensor(x).double(), torch.tensor(y).double()
    plain_loop(model, project.config["train"], x, y)
    loss = nn.functional.mse_loss(model.eval()(x), y).item()
    assert_same_weights(project.weights(), model.float(), tolerance=2e-6)
    assert project.metrics()[-1]["valid_loss"] == pytest.approx(loss, rel=1e-5)


def noise(case):
    return 1 + np.random.default_rng(0).standard_normal((19, *CASES[case][0]), np.float32)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("case", CASES)
def test_fused_layers_equal_separate_ones(project, case):
    train_both(project, case, noise(case))


def test_threads_share_the_rows(project):
    case = "many blocks of rows"
    train_both(project, case, noise(case), arguments=["--set", "launch.threads=3"])


@pytest.mark.parametrize(
    ("case", "frozen"),
    [
        ("norm, relu, maximum", ["0.weight", "0.bias", "1.weight"]),
        ("a normalised input of 12 channels", ["0.weight", "1.weight"]),
        ("a normalised input of 12 channels", ["0.weight", "0.bias"]),
    ],
)
def test_frozen_parts_of_fused_layers(project, case, frozen):
    train_both(project, case, noise(case), frozen)


def test_one_of_equal_values_wins_a_maximum(project):
    case = "norm, relu, maximum"
    train_both(project, case, noise(case).round().clip(0, 1))
