"""Training and merging, judged by PyTorch."""

import numpy as np
import pytest
import torch
from harness import images
from reference import LOSSES, ShardedTraining, assert_same_weights, plain_loop, seeded, small_cnn
from safetensors.torch import save_file
from torch import nn

SGD = {"name": "sgd", "lr": 0.05}


@pytest.mark.parametrize(
    "train",
    [
        {"optimizer": SGD},
        {"optimizer": {**SGD, "momentum": 0.9, "dampening": 0.1, "weight_decay": 0.01}},
        {"optimizer": {**SGD, "momentum": 0.8, "nesterov": True}, "clip_grad_norm": 0.5},
        {"optimizer": SGD, "clip_grad_value": 0.05},
        {"optimizer": {"name": "adam", "lr": 3e-3}, "schedule": {"name": "cosine", "warmup_steps": 4}},
        {
            "optimizer": {
                "name": "adam",
                "lr": 3e-3,
                "betas": [0.8, 0.9],
                "amsgrad": True,
                "weight_decay": 0.1,
            }
        },
        {"optimizer": {"name": "adamw", "lr": 3e-3, "eps": 1e-4}},
        {
            "optimizer": SGD,
            "schedule": {"name": "piecewise", "boundaries": [5, 17], "values": [0.1, 0.03, 0.01]},
        },
        {"optimizer": SGD, "batch_size": 17},  # leaves one sample over
    ],
    ids=str,
)
def test_one_unshuffled_shard_equals_a_plain_loop(project, train):
    model = seeded(small_cnn, seed=7)
    save_file(model.state_dict(), project.folder / "start.safetensors")
    project.set(
        data={"shuffle": False}, model={"weights": "start.safetensors"}, train=train, merge={"every": 5}
    )
    project.run()

    losses = plain_loop(model, project.config["train"], project.train["x"], project.train["y"])
    assert_same_weights(project.weights(), model)
    assert [line["train_loss"] for line in project.metrics()] == pytest.approx(losses, abs=1e-5)


@pytest.mark.parametrize(
    ("merge", "train"),
    [
        ({}, {"epochs": 4}),
        ({"every": 2}, {"schedule": {"name": "cosine", "warmup_steps": 7}}),
        ({"every": 2, "optimizer_state": "keep"}, {}),
        ({"every": 2, "optimizer_state": "reset"}, {"optimizer": {**SGD, "momentum": 0.9}}),
        ({"every": 3, "outer": {"momentum": 0}}, {}),
        ({"every": 3, "outer": {"lr": 0.7, "momentum": 0.9}}, {}),
        # Shards of 35, 34 and 34 samples have 4, 3 and 3 batches, so the last round has a single task.
        ({"every": 1, "optimizer_state": "keep"}, {"batch_size": 11}),
        ({"every": 1}, {"batch_size": 11}),
    ],
    ids=str,
)
def test_uneven_shards_equal_the_merge_formula(project, merge, train):
    project.set(data={"shuffle": False}, merge=merge, train=train).run("-s", 3)

    expected = ShardedTraining(seeded(small_cnn), project.config["train"], merge, **project.train)
    for epoch in range(project.config["train"]["epochs"]):
        expected.run_epoch(epoch, shards=3)
    assert_same_weights(project.weights(), expected.model)


@pytest.mark.parametrize(
    ("shards", "outer"),
    [
        (4, {}),
        (5, {}),
        (5, {"lr": 0.7}),
        (5, {"momentum": 0.5}),
        (5, {"orthogonalize": False}),
        (2, {"orthogonalize": True, "momentum": 0}),
        (1, {"orthogonalize": True}),
    ],
    ids=str,
)
def test_more_than_four_shards_take_the_orthogonalized_step_unless_told_otherwise(project, shards, outer):
    merge = {"every": 2, "outer": outer}
    project.set(data={"shuffle": False}, merge=merge, train={"optimizer": SGD}).run("-s", shards)

    expected = ShardedTraining(seeded(small_cnn), project.config["train"], merge, **project.train)
    expected.run_epoch(0, shards)
    expected.run_epoch(1, shards)
    assert_same_weights(project.weights(), expected.model, tolerance=1e-4)


def test_a_changed_shard_count_resets_outer_momentum(project):
    project.set(data={"shuffle": False}, merge={"every": 2})
    project.run("-s", 3, "-e", 1)
    project.run("-s", 2, "-e", 2)

    expected = ShardedTraining(seeded(small_cnn), project.config["train"], {"every": 2}, **project.train)
    expected.run_epoch(0, shards=3)
    expected.run_epoch(1, shards=2)
    assert_same_weights(project.weights(), expected.model)


@pytest.mark.parametrize(
    ("loss", "outputs", "stored_shape"),
    [
        ("mse", 1, ()),  # must not be broadcast against the output's (N, 1)
        ("mae", 2, (2,)),
        ("huber", 2, (2,)),
        ("bce_with_logits", 1, (1,)),
        ("cross_entropy", 4, (4,)),  # a probability for each class
    ],
)
def test_losses_and_their_metrics(project, loss, outputs, stored_shape):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((50, 5)).astype(np.float32)
    y = torch.tensor(3 * x[:, :outputs])
    y = {"bce_with_logits": (y > 0).float(), "cross_entropy": y.softmax(1)}.get(loss, y)
    project.write("train.h5", {"x": x, "y": y.reshape(50, *stored_shape).numpy()})
    layers = [{"linear": 6}, "gelu", {"linear": outputs}]
    project.set(
        data={"shuffle": False, "valid": "train.h5"}, model={"layers": layers}, train={"loss": loss}
    ).run()

    model = seeded(lambda: nn.Sequential(nn.Linear(5, 6), nn.GELU(), nn.Linear(6, outputs)))
    plain_loop(model, project.config["train"], x, y)
    assert_same_weights(project.weights(), model)

    output, last = model(torch.tensor(x)).detach(), project.metrics()[-1]
    assert last["valid_loss"] == pytest.approx(LOSSES[loss](output, y).item(), abs=1e-5)
    if loss == "bce_with_logits":
        assert last["valid_accuracy"] == pytest.approx(((output > 0) == y).double().mean().item())
    elif loss == "cross_entropy":
        assert last["valid_accuracy"] == pytest.approx(
            (output.argmax(1) == y.argmax(1)).double().mean().item()
        )
    else:
        assert last["valid_mae"] == pytest.approx((output - y).abs().mean().item(), abs=1e-5)


@pytest.mark.parametrize(("shards", "samples"), [(1, 41), (4, 41), (5, 3)])
def test_validation_counts_each_sample_once_on_the_merged_model(project, shards, samples):
    valid = project.write("valid.h5", images(samples, seed=1))
    project.run("-s", shards)

    model = small_cnn().eval()
    model.load_state_dict(project.weights(), strict=True)
    output, labels = model(torch.tensor(valid["x"])), torch.tensor(valid["y"])
    first, last = project.metrics()
    assert last["valid_loss"] == pytest.approx(LOSSES["cross_entropy"](output, labels).item(), abs=1e-6)
    assert last["valid_accuracy"] == pytest.approx(
        (output.argmax(1) == labels).double().mean().item(), abs=1e-12
    )
    assert (first["epoch"], last["epoch"], last["samples"], last["retries"]) == (1, 2, 103, 0)
    assert last["seconds"] > 0
    assert 0 <= last["data_wait_fraction"] <= 1


def test_best_model_is_that_of_the_lowest_validation_loss(project):
    # Against wrong labels, validation gets worse as training goes on.
    project.write("valid.h5", {"x": project.train["x"], "y": (project.train["y"] + 1) % 3})
    project.run("-e", 1)
    after_one_epoch = project.model_bytes()
    project.run("-e", 4)

    losses = [line["valid_loss"] for line in project.metrics()]
    assert losses[0] < min(losses[1:])
    assert (project.folder / "work/best.safetensors").read_bytes() == after_one_epoch != project.model_bytes()


def test_shards_of_one_sample(project):
    data = project.write("train.h5", images(3))
    project.set(data={"shuffle": False}, train={"optimizer": SGD}).run("-s", 3)

    expected = ShardedTraining(seeded(small_cnn), project.config["train"], {}, **data)
    expected.run_epoch(0, shards=3)
    expected.run_epoch(1, shards=3)
    assert_same_weights(project.weights(), expected.model)
