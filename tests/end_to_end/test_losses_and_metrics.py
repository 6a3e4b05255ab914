"""Class weights, ignored labels, Dice and recall, judged by PyTorch and by counting."""

import sys

import numpy as np
import pytest
import torch
from harness import BIN, run_program
from reference import assert_same_weights, batches_of, seeded
from torch import nn

SGD = {"name": "sgd", "lr": 0.1}


def train_like_pytorch(project, outputs, y, loss, criterion):
    """Trains one 3-D convolution on targets for each voxel, and returns PyTorch's scores."""
    x = np.random.default_rng(0).standard_normal((len(y), 2, 3, 3, 3)).astype("f4")
    project.write("train.h5", {"x": x, "y": y})
    project.set(
        data={"valid": "train.h5", "shuffle": False},
        model={"layers": [{"conv3d": {"out": outputs, "kernel": 1}}]},
        train={"loss": loss, "optimizer": SGD, "batch_size": 4, "metrics": ["dice", "recall"]},
    ).run()

    x, y = torch.tensor(x), torch.tensor(y).to(torch.long if loss["name"] == "cross_entropy" else torch.float)
    model = seeded(lambda: nn.Sequential(nn.Conv3d(2, outputs, 1)))
    optimizer = torch.optim.SGD(model.parameters(), lr=SGD["lr"])
    for batch in 2 * batches_of(np.arange(len(y)), 4):
        if (y[batch] == 255).all():
            continue  # PyTorch would give NaN
        optimizer.zero_grad()
        criterion(model(x[batch]), y[batch]).backward()
        optimizer.step()
    assert_same_weights(project.weights(), model)
    assert project.metrics()[-1]["valid_loss"] == pytest.approx(criterion(model(x), y).item(), abs=1e-6)
    return model(x).detach().numpy()


def assert_counts(metrics, guessed, actual, has_background):
    """Both have a mask for each class."""
    dice = [2 * (g & a).sum() / (g.sum() + a.sum()) for g, a in zip(guessed, actual, strict=True)]
    recall = [(g & a).sum() / a.sum() for g, a in zip(guessed, actual, strict=True)]
    assert metrics["valid_dice_per_class"] == pytest.approx(dice)
    assert metrics["valid_recall_per_class"] == pytest.approx(recall)
    assert metrics["valid_dice"] == pytest.approx(np.mean(dice[has_background:]))
    assert metrics["valid_recall"] == pytest.approx(np.mean(recall))


def test_class_weights_and_an_ignored_label(project):
    y = np.random.default_rng(1).choice([0, 1, 2, 255], (22, 3, 3, 3)).astype("u1")
    y[4:8] = 255  # a whole batch
    loss = {"name": "cross_entropy", "weight": [0.5, 1, 2], "ignore_index": 255}
    scores = train_like_pytorch(
        project, 3, y, loss, nn.CrossEntropyLoss(torch.tensor([0.5, 1, 2]), ignore_index=255)
    )
    guesses, labels = scores.argmax(1)[y != 255], y[y != 255]
    assert project.metrics()[-1]["valid_accuracy"] == pytest.approx((guesses == labels).mean())
    assert_counts(
        project.metrics()[-1],
        [guesses == c for c in range(3)],
        [labels == c for c in range(3)],
        has_background=True,
    )


@pytest.mark.parametrize("channels", [1, 3])
def test_pos_weight_goes_with_the_channels(project, channels):
    y = np.random.default_rng(1).random((22, channels, 3, 3, 3)) < 0.3
    weights = torch.tensor([3.0, 1, 2][:channels])
    loss = {"name": "bce_with_logits", "pos_weight": weights.tolist(), "weight": (1 / weights).tolist()}
    criterion = nn.BCEWithLogitsLoss(
        weight=1 / weights.view(-1, 1, 1, 1), pos_weight=weights.view(-1, 1, 1, 1)
    )
    guessed, actual = (
        (train_like_pytorch(project, channels, y, loss, criterion) > 0).swapaxes(0, 1),
        y.swapaxes(0, 1),
    )
    if channels == 1:
        guessed, actual = [~guessed, guessed], [~actual, actual]
    assert_counts(project.metrics()[-1], guessed, actual, has_background=channels == 1)


def test_a_class_that_never_occurs_has_no_recall(project):
    project.config["model"]["layers"][-1] = {"linear": 4}
    project.set(train={"metrics": "recall"}).run()
    last = project.metrics()[-1]
    assert last["valid_recall_per_class"][3] is None
    assert last["valid_recall"] == pytest.approx(np.mean(last["valid_recall_per_class"][:3]))


def test_the_monitor_chooses_the_best_model_and_when_to_stop(project):
    project.set(train={"monitor": "valid_recall", "epochs": 60, "early_stopping": 3, "keep_epochs": 60}).run()
    recall, loss = ([line[name] for line in project.metrics()] for name in ("valid_recall", "valid_loss"))
    best = int(np.argmax(recall)) + 1
    assert best != np.argmin(loss) + 1
    assert len(recall) == best + 3
    assert torch.equal(
        project.weights(name="best")["7.bias"], project.weights(name=f"checkpoints/epoch-{best}")["7.bias"]
    )


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("train.loss={name: cross_entropy, weight: [1, 2]}", "weight: expected 3 numbers"),
        ("train.loss={name: cross_entropy, pos_weight: 2}", "unknown key 'pos_weight'"),
        ("train.loss={weight: [1, 2, 3]}", "train.loss: expected one of"),
        ("train.loss=[mse, mae]", "found 2"),
        ("train.loss=model", "only model.torchscript and model.plugin"),
        ("train.monitor=mae", "mae needs a target whose loss is mse"),
        ("train.metrics=[f1]", "expected one of accuracy"),
    ],
)
def test_settings_that_cannot_work(project, setting, words):
    assert words in project.run("--set", setting, status=2).stderr


def test_mse_needs_no_more_memory_than_mae(project):
    """A batch's output takes 2 MiB here, and more than a hundred losses wait to be added up together."""
    project.write("train.h5", {"x": np.ones((260, 1), "f4"), "y": np.zeros((260, 2**18), "i1")})
    project.set(
        data={"valid": None, "buffer_samples": 16},
        model={"layers": [{"linear": 2**18}]},
        train={"epochs": 1, "batch_size": 2, "optimizer": "sgd"},
    )

    def peak_mib(loss):
        # A child of this process would start out with its peak, which is higher than the worker's.
        measure = "import resource as r, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        measure += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss // 1024)"
        arguments = project.arguments(["--quiet", "--set", f"train.loss={loss}"], loss)
        done = run_program(
            sys.executable, "-c", measure, BIN / "shardtrain-worker", *arguments, cwd=project.folder
        )
        return int(done.stdout)

    assert peak_mib("mse") < peak_mib("mae") + 64
