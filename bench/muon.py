#!/usr/bin/env python3
"""Trains the MLP or the transformer of bench/studies.py synchronously with PyTorch's Muon.

bench/accuracy.py runs this for its column `muon`, and reads the final figure that it prints.
"""

import argparse
from pathlib import Path

import h5py
import torch
import yaml
from studies import Transformer
from torch import nn
from workloads import WORKLOADS, perceptron


def read(study: str, path: Path) -> tuple[torch.Tensor, torch.Tensor]:
    if study == "mlp":
        return WORKLOADS["mlp"].read(path)
    with h5py.File(path) as file:
        return torch.tensor(file["x"][:]).long(), torch.tensor(file["y"][:]).long()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["mlp", "transformer"])
    parser.add_argument("config", type=Path)
    parser.add_argument("batch_size", type=int)
    parser.add_argument("rate", type=float)
    parser.add_argument("seed", type=int)
    given = parser.parse_args()
    config = yaml.safe_load(given.config.read_text())
    (x, y), (valid_x, valid_y) = (
        read(given.study, given.config.parent / config["data"][split]) for split in ("train", "valid")
    )
    torch.set_num_threads(1)
    torch.manual_seed(given.seed)
    model = perceptron() if given.study == "mlp" else Transformer()
    epochs = range(config["train"]["epochs"])
    batches = [batch for _ in epochs for batch in torch.split(torch.randperm(len(x)), given.batch_size)]

    # As its authors advise, Muon takes the hidden matrices, and Adam the rest.
    body = model[:-1] if isinstance(model, nn.Sequential) else model.layers
    hidden = [parameter for parameter in body.parameters() if parameter.dim() == 2]
    rest = [parameter for parameter in model.parameters() if all(parameter is not other for other in hidden)]
    optimizers = [
        torch.optim.Muon(hidden, given.rate, weight_decay=0, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam(rest, given.rate),
    ]
    schedules = [torch.optim.lr_scheduler.CosineAnnealingLR(each, len(batches)) for each in optimizers]
    for batch in batches:
        model.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(model(x[batch]), y[batch]))
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            schedule.step()

    with torch.no_grad():
        scores = model.eval()(valid_x)
    accuracy = (scores.argmax(1) == valid_y).double().mean()
    print(float(accuracy if given.study == "mlp" else nn.functional.cross_entropy(scores, valid_y)))


if __name__ == "__main__":
    main()
