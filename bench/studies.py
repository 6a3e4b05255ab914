"""The trainings whose accuracy bench/accuracy.py measures, each with settings that suit one device."""

import gzip
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
import yaml
from measuring import BUILD, run
from torch import nn
from workloads import PICTURES, ROOT

Config = dict[str, Any]
DICTIONARY = Path("/usr/share/dictd/gcide.dict.dz")
CONTEXT, WIDTH = 32, 64


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.position = nn.Embedding(256, WIDTH), nn.Parameter(torch.zeros(CONTEXT, WIDTH))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, 0.0, batch_first=True, norm_first=True)
            for _ in range(2)
        )
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 256))

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        hidden = self.embedding(text) + self.position
        mask = torch.full([text.size(1), text.size(1)], -torch.inf).triu(1)
        for layer in self.layers:
            hidden = layer(hidden, mask, is_causal=True)
        scores: torch.Tensor = self.head(hidden)
        return scores.transpose(1, 2)


def convolution(before: int, after: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after))


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(convolution(width, width), nn.ReLU(), convolution(width, width))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return torch.relu(features + self.branch(features))


def residual_network() -> nn.Module:
    stages = [
        (convolution(*sizes, 2), nn.ReLU(), Residual(sizes[1])) for sizes in [(1, 8), (8, 16), (16, 32)]
    ]
    return nn.Sequential(
        *stages[0], *stages[1], *stages[2], nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10)
    )


def shipped(name: str, **train: object) -> Config:
    config: Config = yaml.safe_load((ROOT / "configs" / name).read_text())
    config["data"] |= {split: str(ROOT / "configs" / config["data"][split]) for split in ("train", "valid")}
    config["train"] |= train
    return config


def scripted(make_model: Callable[[], nn.Module], folder: Path) -> Config:
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        torch.jit.save(torch.jit.script(make_model()), folder / "model.pt")
    return {"torchscript": "model.pt"}


def write_splits(folder: Path, held_out: int, **datasets: Any) -> Config:
    for split, rows in {"train": slice(-held_out), "valid": slice(-held_out, None)}.items():
        with h5py.File(folder / f"{split}.h5", "w") as file:
            file.update({name: values[rows] for name, values in datasets.items()})
    return {"train": "train.h5", "valid": "valid.h5", "inputs": ["x"], "targets": ["y"]}


def transformer(folder: Path) -> Config:
    text = np.frombuffer(gzip.decompress(DICTIONARY.read_bytes()), np.uint8)
    pieces = text[: len(text) // (CONTEXT + 1) * (CONTEXT + 1)].reshape(-1, CONTEXT + 1)
    pieces = np.random.default_rng(0).permutation(pieces)[: 32 * 157 * 8 + 4000]
    data = write_splits(folder, 4000, x=pieces[:, :-1], y=pieces[:, 1:])
    return shipped("fashion-mnist-mlp.yaml", epochs=1, batch_size=8) | {
        "data": data | {"inputs": [{"dataset": "x", "dtype": "int64"}]},
        "model": scripted(Transformer, folder),
    }


def resnet(folder: Path) -> Config:
    optimizer = {"name": "sgd", "lr": 0.1, "momentum": 0.9, "weight_decay": 5e-4}
    config = shipped("fashion-mnist-mlp.yaml", epochs=4, optimizer=optimizer)
    return config | {"model": scripted(residual_network, folder)}


def cosmoflow(folder: Path) -> Config:
    """A narrow CosmoFlow network, on cubes of 16^3."""
    run(sys.executable, ROOT / "scripts/synthetic_cosmology.py", folder, "--samples=2048", "--files=4")
    config = shipped("demo.yaml", epochs=4, batch_size=32, optimizer={"name": "adam", "lr": 2e-3})
    config["data"] |= {"train": "synthetic-train-*.h5", "valid": "synthetic-valid.h5"}
    layers: list[Any] = []
    for width in (8, 16, 32):
        layers += [
            {"conv3d": {"out": width, "kernel": 3, "padding": 1}},
            "batch_norm",
            "relu",
            {"avg_pool": 2},
        ]
    layers += ["flatten", {"linear": 128}, "relu", {"linear": 64}, "relu", {"linear": 4}]
    return config | {"model": {"layers": layers}}


def finetune(folder: Path) -> Config:
    """The MLP learns all ten classes from a quarter of the pictures, having learnt five from the others."""
    with h5py.File(PICTURES / "train.h5") as file:
        images, labels = file["images"][:], file["labels"][:]
    is_new = np.arange(len(labels)) % 4 == 0
    for name, rows in {"old": ~is_new & (labels % 2 == 0), "new": is_new}.items():
        with h5py.File(folder / f"{name}.h5", "w") as file:
            file.update(images=images[rows], labels=labels[rows])
    config = shipped("fashion-mnist-mlp.yaml", shards=1, epochs=3)
    config["data"]["train"] = "old.h5"
    (folder / "old.yaml").write_text(yaml.safe_dump(config))
    run(BUILD / "bin/shardtrain-worker", "-c", folder / "old.yaml", "-w", folder / "old")
    config["data"]["train"] = "new.h5"
    config["model"]["weights"] = "old/model.safetensors"
    config["train"] |= {"epochs": 5, "batch_size": 16, "optimizer": {"name": "adam", "lr": 2e-4}}
    return config


def linear(folder: Path) -> Config:
    """Each shard solves this noisy regression within a round, so a lengthened step can only overshoot."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((66_000, 64), np.float32)
    y = x @ rng.standard_normal((64, 64), np.float32) / 8 + rng.standard_normal(x.shape, np.float32) / 2
    return {
        "data": write_splits(folder, 2000, x=x, y=y),
        "model": {"layers": [{"linear": 64}]},
        "train": {"epochs": 10, "batch_size": 32, "loss": "mse", "optimizer": {"name": "adam", "lr": 1e-2}},
    }


@dataclass(frozen=True)
class Study:
    prepare: Callable[[Path], Config]
    shards: int
    metric: str = "valid_accuracy"

    def config(self, folder: Path) -> Path:
        """Writes the config into `folder`, with its data and model, unless it is there."""
        path = folder / "config.yaml"
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            settings = {"merge": {}, "launch": {"threads": 1, "device": "cpu"}}
            path.write_text(yaml.safe_dump(self.prepare(folder) | settings))
        return path


STUDIES = {
    "mlp": Study(lambda _: shipped("fashion-mnist-mlp.yaml"), 32),
    "cnn": Study(lambda _: shipped("fashion-mnist.yaml", epochs=4), 32),
    "transformer": Study(transformer, 32, "valid_loss"),
    "resnet": Study(resnet, 16),
    "cosmoflow": Study(cosmoflow, 16, "valid_mae"),
    "finetune": Study(finetune, 16),
    "linear": Study(linear, 16, "valid_loss"),
}
