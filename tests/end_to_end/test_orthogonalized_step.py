"""The orthogonalized outer step, judged by PyTorch and by what it is for."""

import numpy as np
import pytest
import torch
from harness import run_program
from reference import orthogonalized_step, weighted_mean
from safetensors.torch import load_file, save_file

SAMPLES = [4, 3, 2, 1, 2]


@pytest.fixture
def merge(tmp_path):
    def run(start, shards):
        names = [f"shard-{index}" for index in range(len(shards))]
        for name, tensors in zip(["start", *names], [start, *shards], strict=True):
            save_file(tensors, tmp_path / name)
        options = ["--start", "start", "--outer-state", "state", "--samples", ",".join(map(str, SAMPLES))]
        run_program("shardtrain-averager", "-o", "out", "--orthogonalize", *options, *names, cwd=tmp_path)
        return {name: tensor.clone() for name, tensor in load_file(tmp_path / "out").items()}

    torch.manual_seed(0)
    return run


def moved(start, trend, noise):
    return [
        {name: (x + trend[name] + noise * torch.randn(x.shape)).to(x.dtype) for name, x in start.items()}
        for _ in SAMPLES
    ]


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(torch.float32, 1e-4), (torch.float64, 1e-4), (torch.float16, 2e-3), (torch.bfloat16, 2e-2)],
)
def test_every_shape_follows_the_formula(merge, dtype, tolerance):
    shapes = [
        (),
        (20_000,),
        (1, 9),
        (9, 1),
        (5, 3, 2, 2),
        (150, 70),
        (40_000, 3),
        (5, 70_000),
        (2, 2**18 + 1),
    ]
    start = {
        str(shape): torch.zeros(shape, dtype=dtype)
        for shape in shapes[: None if dtype == torch.float32 else -2]
    }
    trend = {name: torch.randn(x.shape) / 100 for name, x in start.items()}
    velocity = dict.fromkeys(start, 0)
    # The rounds agree fully, then weakly, and then not at all.
    for earlier, factor in enumerate([1, 1, 0.1, 5, -1]):
        shards = moved(start, {name: factor * x for name, x in trend.items()}, noise=0.003)
        merged = merge(start, shards)
        for name, x in start.items():
            values = [shard[name] for shard in shards]
            expected = x - orthogonalized_step(x, values, SAMPLES, velocity[name], earlier)
            torch.testing.assert_close(merged[name].double(), expected, atol=tolerance / 10, rtol=tolerance)
            velocity[name] = earlier / (earlier + 3) * velocity[name] + x - weighted_mean(values, SAMPLES)
        start = merged


@pytest.mark.parametrize(
    ("dtype", "size"),
    [
        (torch.float32, 1.0),
        (torch.float32, 2**-140),
        (torch.float32, 1e30),
        (torch.float64, 1e-300),
        (torch.float64, 1e200),
        (torch.float16, 2**-22),
        (torch.complex64, 1.0),
    ],
)
def test_a_step_of_rank_one_keeps_its_direction_at_any_size(merge, dtype, size):
    step = (size * torch.outer(torch.arange(1.0, 9), torch.tensor([1.0, -2, 4] * 5)).double()).to(dtype)
    start = {"w": torch.zeros_like(step)}
    for _ in range(2):
        merged = merge(start, [{"w": step}] * len(SAMPLES))
        ratios = (merged["w"].to(torch.complex128) / size / (step.to(torch.complex128) / size)).real
        assert ratios.min() > 0.99
        assert ratios.max() < 1.01


def test_what_no_shard_changed_keeps_its_bits(merge):
    start = {"frozen": torch.randn(9, 9), "table": torch.randn(9, 9), "empty": torch.zeros(0, 3)}
    start["table"][0, :4] = torch.tensor([-0.0, torch.inf, torch.nan, 1e-40])
    trend = torch.rand(9, 9) + 1
    is_used = torch.ones(9, 9, dtype=torch.bool)
    is_used[0] = False
    for _ in range(4):
        table = torch.where(is_used, start["table"] + trend, start["table"])
        merged = merge(start, [start | {"table": table}] * len(SAMPLES))
        assert torch.equal(merged["table"].view(torch.int32) != start["table"].view(torch.int32), is_used)
        assert merged["table"][1:].isfinite().all()
        assert torch.equal(merged["frozen"], start["frozen"])
        is_used &= torch.rand(9, 9) < 0.7
        start = merged


def test_a_nan_of_one_shard_neither_spreads_nor_hides(merge):
    start, trend = {"w": torch.zeros(8, 8)}, {"w": torch.randn(8, 8)}
    merge(start, moved(start, trend, noise=0.1))
    shards = moved(start, trend, noise=0.1)
    shards[2]["w"][3, 4] = torch.nan
    assert (~merge(start, shards)["w"].isfinite()).nonzero().tolist() == [[3, 4]]


@pytest.mark.parametrize(
    ("rate", "every", "highest_ratio"), [(3e-4, 32, 0.7), (3e-2, 32, 1.02), (1e-2, 8, 1.02)]
)
def test_it_beats_the_mean_when_shards_lag_and_matches_it_when_they_converge(
    project, rate, every, highest_ratio
):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((16_500, 64), np.float32)
    y = x @ rng.standard_normal((64, 64), np.float32) / 8 + rng.standard_normal(x.shape, np.float32) / 2
    project.write("train.h5", {"x": x[500:], "y": y[500:]})
    project.write("valid.h5", {"x": x[:500], "y": y[:500]})
    train = {
        "shards": 8,
        "epochs": 10,
        "batch_size": 32,
        "loss": "mse",
        "optimizer": {"name": "adam", "lr": rate},
    }
    project.set(model={"layers": [{"linear": 64}]}, train=train, merge={"every": every})
    project.run(program="shardtrain-worker")
    project.run("--set", "merge.outer.momentum=0", program="shardtrain-worker", work="mean")
    assert project.metrics()[-1]["valid_loss"] < highest_ratio * project.metrics("mean")[-1]["valid_loss"]
