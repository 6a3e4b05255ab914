"""TorchScript models, plugins, and starting from an earlier run."""

import copy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from harness import ROOT, images, run_program
from reference import assert_same_weights, batches_of, plain_loop, seeded, small_cnn
from safetensors.torch import load_file, save_file, save_model
from scripted import predict, save_script
from torch import nn
from torch.nn import functional

SGD = {"name": "sgd", "lr": 0.05, "momentum": 0.9, "weight_decay": 0.01}
PLUGINS = ROOT / "build/examples"


class TwoHeads(nn.Module):
    """Has tied, frozen and unused parameters, a mask of infinities and a buffer that it replaces."""

    def __init__(self):
        super().__init__()
        self.stem, self.kinds = nn.Linear(72, 8), nn.Embedding(5, 8)
        self.first, self.second, self.unused = nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(2, 2)
        self.second.weight = self.first.weight
        self.stem.bias.requires_grad_(False)
        self.classes, self.size = nn.Linear(8, 4), nn.Linear(8, 1)
        self.register_buffer("mask", torch.tensor([0, 0, 0, -torch.inf]))
        self.register_buffer("level", torch.zeros(8))

    def forward(self, x, kind):
        hidden = self.stem(x.view(-1, 72)) + self.kinds(kind) - self.level
        if self.training:
            self.level = 0.9 * self.level + 0.1 * hidden.detach().mean(0)
        hidden = self.second(self.first(hidden).tanh())
        return {"class": self.classes(hidden) + self.mask, "size": self.size(hidden)}

    @torch.jit.export
    def loss(self, scores, size, label, true_size):
        return functional.cross_entropy(scores, label) + 0.5 * functional.mse_loss(size[:, 0], true_size)


@pytest.fixture
def two_heads(project):
    data = project.train | {"kind": np.arange(103) % 5, "size": project.train["x"].mean((1, 2, 3))}
    project.write("train.h5", data)
    project.set(
        data={
            "inputs": ["x", {"dataset": "kind", "dtype": "int64"}],
            "targets": ["y", "size"],
            "valid": "train.h5",
            "shuffle": False,
        },
        train={"optimizer": SGD, "loss": ["cross_entropy", {"name": "mse", "weight": 0.5}]},
    )
    return save_script(project, seeded(TwoHeads)), [
        torch.tensor(data[name]) for name in ("x", "kind", "y", "size")
    ]


@pytest.mark.parametrize("own_loss", [False, True])
def test_several_inputs_and_outputs_equal_pytorch(project, two_heads, own_loss):
    model, (x, kind, y, size) = two_heads
    if own_loss:
        project.set(train={"loss": "model", "metrics": ["accuracy", "mae"]})
    assert "warning" not in project.run().stderr

    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, weight_decay=0.01)
    for batch in 2 * batches_of(np.arange(103), 8):
        optimizer.zero_grad()
        model.loss(*model(x[batch], kind[batch]).values(), y[batch], size[batch]).backward()
        optimizer.step()
    assert_same_weights(project.weights(), model)

    scores, sizes = model.eval()(x, kind).values()
    last = project.metrics()[-1]
    assert last["valid_loss"] == pytest.approx(model.loss(scores, sizes, y, size).item(), abs=1e-5)
    assert last["valid_accuracy"] == pytest.approx((scores.argmax(1) == y).double().mean().item())
    assert last["valid_mae"] == pytest.approx((sizes[:, 0] - size).abs().mean().item(), abs=1e-5)
    written = predict(project)[1]
    assert written["y/predictions"].tolist() == scores.argmax(1).tolist()
    np.testing.assert_allclose(written["size/predictions"], sizes[:, 0].detach(), atol=1e-5)


def test_fresh_warm_and_mpi_workers_agree_and_the_run_keeps_its_model_file(project, two_heads):
    project.set(train={"shards": 2}, merge={"every": 4})
    project.run("--set", "launch.worker_lifetime=task", "-e", 1, work="fresh")
    project.run("--set", "merge.mode=mpi_weights", "-e", 1, work="ranks")
    project.run("-e", 1)
    assert project.outcome() == project.outcome("fresh") == project.outcome("ranks")
    assert torch.equal(project.weights()["first.weight"], project.weights()["second.weight"])

    save_script(project, TwoHeads())
    assert "the model file's checksum" in project.run(status=2).stderr
    task = sorted((project.folder / "work/rounds").glob("*/train-0.task.json"))[-1]
    assert "loss" in run_program("shardtrain-worker", "--task", task).stdout


def test_gradients_of_tied_and_unused_parameters_are_summed_over_ranks(project, two_heads):
    project.set(
        train={"shards": 2, "optimizer": {"name": "sgd", "lr": 0.05}}, merge={"mode": "mpi_gradients"}
    ).run()
    before, after = two_heads[0].state_dict(), project.weights()
    assert {name for name in before if torch.equal(before[name], after[name])} == {
        "stem.bias",
        "unused.weight",
        "unused.bias",
        "mask",
    }
    assert torch.equal(after["first.weight"], after["second.weight"])


def test_tied_weights_load_from_a_file_that_names_them_once(project, two_heads):
    other = TwoHeads()
    save_model(other, project.folder / "start.safetensors")
    project.set(model={"weights": "start.safetensors"}, train={"optimizer": {"name": "sgd", "lr": 0}}).run()
    assert torch.equal(project.weights()["second.weight"], other.first.weight)


@pytest.mark.parametrize("is_traced", [False, True])
def test_only_a_traced_model_gets_a_warning(project, is_traced):
    model = nn.Sequential(*small_cnn(), nn.Dropout(0.1))
    save_script(project, model, torch.zeros(2, 2, 6, 6) if is_traced else None)
    assert ("batch_norm and dropout is frozen in one mode" in project.run().stderr) == is_traced


@pytest.mark.parametrize(
    ("model", "settings", "words"),
    [
        (nn.Linear(5, 3), [], "mat1 and mat2 shapes cannot be multiplied"),
        (nn.Linear(6, 3), [], "needs class numbers of [6, 3], found []"),
        (small_cnn().double(), [], "convert the model with .float()"),
        (nn.Linear(6, 3, dtype=torch.cfloat), [], "is complex; train the model as a PyTorch script"),
        (nn.Flatten(), [], "no parameters to train"),
        (small_cnn(), ["data.inputs=[x, x]"], "forward takes 1 tensor, but data.inputs are 2"),
        (small_cnn(), ["data.targets=[y, y]"], "1 output for 2 targets"),
        (small_cnn(), ["train.loss=model"], "@torch.jit.export"),
        (small_cnn(), ["model.freeze=head"], "'head' names no parameter; the model has 0.weight"),
        (small_cnn(), ["model.torchscript=train.h5"], "expected a file from torch.jit.script"),
        (small_cnn(), ["model.torchscript=absent.pt"], "absent.pt"),
    ],
)
def test_a_model_that_does_not_fit(project, model, settings, words):
    save_script(project, model)
    assert words in project.run(*(f"--set={setting}" for setting in settings), status=2).stderr


@pytest.mark.parametrize("rule", ["average", "keep"])
def test_a_run_continues_from_anothers_weights_and_optimizer_state(project, rule):
    project.set(data={"shuffle": False}, merge={"optimizer_state": rule})
    project.run(work="whole")
    project.run("-e", 1, "-o", "first.safetensors", work="first")
    project.set(model={"weights": "first.safetensors", "optimizer_state": "first.optimizer.safetensors"}).run(
        "-e", 1
    )
    assert project.model_bytes() == project.model_bytes("whole")
    project.set(model={"optimizer_state": "first.safetensors"})
    assert "holds no optimizer state" in project.run(work="other", status=2).stderr


@pytest.mark.parametrize("choice", [{"strict": False}, {"exclude": "7"}])
def test_fine_tuning_loads_a_part_and_freezes_by_name(project, choice):
    earlier = seeded(small_cnn, seed=1)
    earlier[7] = nn.Linear(20, 11)
    save_file(earlier.state_dict(), project.folder / "earlier.safetensors")
    project.set(
        data={"shuffle": False},
        train={"optimizer": SGD},
        model={"weights": "earlier.safetensors", "freeze": ["0", "1.w*"]},
    )
    assert "7.weight" in project.run(status=2).stderr
    done = project.set(model={"weights": {"file": "earlier.safetensors", **choice}}).run()
    assert ("start anew: 7.weight, 7.bias" in done.stderr) == ("strict" in choice)

    model = copy.deepcopy(earlier)
    model[7] = seeded(small_cnn)[7]
    model[0].weight.requires_grad = model[1].weight.requires_grad = False
    plain_loop(model, project.config["train"], **project.train)
    assert_same_weights(project.weights(), model)


class ResidualMlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.block, self.head = nn.Linear(72, 16), nn.Linear(16, 16), nn.Linear(16, 3)

    def forward(self, x):
        hidden = self.stem(x.flatten(1)).relu()
        return self.head(hidden + self.block(hidden).relu())


def use_model_plugin(project, **options):
    project.config["model"] = {
        "plugin": {
            "file": str(PLUGINS / "residual_mlp.so"),
            "options": {"width": 16, "classes": 3, **options},
        }
    }
    return project


def test_a_model_plugin_equals_pytorch(project):
    use_model_plugin(project).set(data={"shuffle": False}, train={"optimizer": SGD}).run()
    model = seeded(ResidualMlp)
    plain_loop(model, project.config["train"], **project.train)
    assert_same_weights(project.weights(), model)


def test_a_model_plugin_has_a_loss_of_its_own(project):
    use_model_plugin(project, note="a").set(train={"loss": "model", "shards": 2}).run()
    assert 'options.note: "a" -> unset' in use_model_plugin(project).run(status=2).stderr
    model = ResidualMlp()
    model.load_state_dict(project.weights())
    loss = functional.cross_entropy(
        model(torch.tensor(project.valid["x"])), torch.tensor(project.valid["y"]), label_smoothing=0.1
    )
    assert project.metrics()[-1]["valid_loss"] == pytest.approx(loss.item(), abs=1e-6)
    assert (
        "the plugin's constructor failed"
        in use_model_plugin(project, width="wide").run(work="other", status=2).stderr
    )


def test_a_data_plugin_gives_the_bits_that_hdf5_gives(project):
    rng = np.random.default_rng(0)
    for index in range(2):
        pictures, labels = rng.integers(0, 256, (50, 3, 6, 6), "u1"), images(50, index)["y"].astype("u1")
        project.write(f"part-{index}.h5", {"images": pictures, "labels": labels})
        np.column_stack([labels, pictures.reshape(50, -1)]).tofile(project.folder / f"part-{index}.bin")
    data = {
        "train": "part-*.h5",
        "valid": {"fraction": 0.2},
        "inputs": [{"dataset": "images", "standardize": True}],
        "targets": ["labels"],
    }
    project.set(data=data, train={"shards": 2}).run(work="hdf5")
    project.set(
        data={
            "train": "part-*.bin",
            "plugin": {"file": str(PLUGINS / "cifar_records.so"), "options": {"side": 6}},
        }
    ).run()
    assert project.outcome() == project.outcome("hdf5")
    assert "no whole number of records" in project.run("--set", "data.plugin.options.side=5", status=2).stderr
    assert "did you mean 'labels'" in project.run("--set", "data.targets=[label]", status=2).stderr


def test_a_library_of_another_kind_or_version_is_refused(project):
    assert (
        "lacks SHARDTRAIN_DATA_PLUGIN"
        in project.run("--set", f"data.plugin={PLUGINS}/residual_mlp.so", status=2).stderr
    )
    source = "int shardtrain_data_version(void) { return 0; }"
    command = [Path(sys.executable).with_name("gcc"), "-shared", "-xc", "-", "-o", project.folder / "old.so"]
    subprocess.run(command, input=source, text=True, check=True)
    assert "built for plugin version 0" in project.run("--set", "data.plugin=old.so", status=2).stderr


def test_the_unet_example_learns_to_segment(project):
    shutil.copytree(ROOT / "examples/unet", project.folder / "examples/unet")
    subprocess.run([sys.executable, "examples/unet/prepare.py", "data/unet"], cwd=project.folder, check=True)
    run_program("orchestrate", "-c", "examples/unet/config.yaml", cwd=project.folder)
    dice = [line["valid_dice"] for line in project.metrics()]
    assert max(dice) > 0.8
    assert load_file(project.folder / "work/best.safetensors").keys() == project.weights().keys()


def test_a_dict_that_contradicts_the_order_of_the_targets_is_refused(project, two_heads):
    project.set(data={"targets": ["size", "y"]}, train={"loss": "mse"})
    assert "returns 'size' as output 2, but the targets are size, y" in project.run(status=2).stderr


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.lstm = (
            nn.Embedding(9, 4, sparse=True),
            nn.LSTM(4, 3, 2, batch_first=True, dropout=0.5),
        )

    def forward(self, words):
        return self.lstm(self.words(words))[0][:, -1]


@pytest.mark.parametrize("is_traced", [False, True])
def test_an_lstm_with_sparse_embeddings(project, is_traced):
    words = np.random.default_rng(0).integers(0, 8, (103, 5))
    project.write("train.h5", {"x": words, "y": project.train["y"]})
    before = save_script(project, Reader(), torch.tensor(words[:2]) if is_traced else None).words.weight
    done = project.set(data={"valid": None, "inputs": [{"dataset": "x", "dtype": "int64"}]}).run()
    assert ("dropout is frozen in one mode" in done.stderr) == is_traced
    assert (project.weights()["words.weight"] != before).any(1).tolist() == [True] * 8 + [False]


def test_a_plugins_option_in_another_encoding_is_refused(project):
    use_model_plugin(project, note="a").arguments([], "work")
    config = project.folder / "config.yaml"
    config.write_bytes(config.read_bytes().replace(b"note", b"gr\xf6\xdfe"))
    done = run_program("orchestrate", "-c", config, cwd=project.folder, status=2, errors="replace")
    assert "is not UTF-8" in done.stderr


class WithBranches(nn.Module):
    """No batch uses `unused`, and only batches that hold a marked sample use `rare`."""

    def __init__(self):
        super().__init__()
        self.always, self.rare, self.unused = nn.Linear(72, 3), nn.Linear(72, 3), nn.Linear(2, 2)

    def forward(self, x):
        scores = self.always(x.flatten(1))
        return scores + self.rare(x.flatten(1)) if bool((x[:, 1, 0, 0] == 9).any()) else scores


@pytest.mark.parametrize("mode", ["files", "mpi_weights", "mpi_gradients"])
def test_weight_decay_leaves_a_parameter_without_a_gradient_alone_in_every_mode(project, mode):
    data = images(64)
    data["x"][40, 1, 0, 0] = 9  # Only the second shard has this sample.
    project.write("train.h5", data)
    start = copy.deepcopy(save_script(project, seeded(WithBranches)).state_dict())
    project.set(
        data={"shuffle": False, "reshard": False},
        train={"shards": 2, "optimizer": {"name": "adamw", "lr": 0.05, "weight_decay": 0.1}},
        merge={"mode": mode},
    ).run()
    assert torch.equal(project.weights()["unused.weight"], start["unused.weight"])
    assert (project.weights()["rare.weight"] - start["rare.weight"]).abs().max() > 0.01
