"""A residual network on Fashion-MNIST, with OneCycle, weight-decay groups, an EMA and random flips.

The lines that are marked `new` or `was` are all that differs from the plain script.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
import shardtrain  # new
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import DataLoader, Dataset


class Fashion(Dataset[tuple[torch.Tensor, int]]):
    def __init__(self, folder: Path, split: str, limit: int | None) -> None:
        def read(name: str, header: int) -> np.ndarray:
            return np.frombuffer(gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes()), "u1")[
                header:
            ]

        self.images = torch.tensor(read("images-idx3", 16)).view(-1, 1, 28, 28)[:limit]
        self.labels = read("labels-idx1", 8)[:limit]
        self.flips = split == "train"

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        image = self.images[index] / 255
        return image.flip(-1) if self.flips and torch.rand(()) < 0.5 else image, int(self.labels[index])


def convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()
    )


class Residual(nn.Sequential):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return input + self[1](self[0](input))  # type: ignore[no-any-return]


def make_model() -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, width in ((1, 16), (16, 32)):
        layers += [
            convolution(inputs, width, 2),
            Residual(convolution(width, width), convolution(width, width)),
        ]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(32 * 7 * 7, 10))


def options() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--lr", type=float, default=0.05)
    parser.add_argument("--limit", type=int, help="use only this many images")
    return parser


def main() -> None:
    args = options().parse_args()
    run = shardtrain.Run()  # new
    train_loader = DataLoader(Fashion(args.data, "train", args.limit), 64, shuffle=True)
    valid_loader = DataLoader(Fashion(args.data, "t10k", args.limit), 256)
    train_batches, valid_batches = run.shard(train_loader, valid_loader)  # was: train_loader, valid_loader
    model = make_model().to(run.device)  # was: make_model()
    groups: list[dict[str, object]] = [
        {"params": [p for p in model.parameters() if p.dim() > 1], "weight_decay": 5e-4},
        {"params": [p for p in model.parameters() if p.dim() <= 1]},
    ]
    optimizer = torch.optim.SGD(groups, args.lr, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, args.lr, args.epochs * len(train_batches))
    ema = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.9), use_buffers=True)  # type: ignore[no-untyped-call]
    run.track(model=model, optimizer=optimizer, scheduler=scheduler, ema=ema)  # new

    for _ in run.epochs(args.epochs):  # was: range(args.epochs):
        model.train()
        for x, y in train_batches:
            loss = nn.functional.cross_entropy(model(x), y)
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            scheduler.step()
            ema.update_parameters(model)
            run.record(loss=loss)  # new
        ema.eval()
        with torch.no_grad():
            for x, y in valid_batches:
                scores = ema(x)
                run.record(loss=nn.functional.cross_entropy(scores, y), accuracy=scores.argmax(1) == y)  # new


if __name__ == "__main__":
    main()
