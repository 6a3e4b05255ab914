"""A user's training loop as a worker. A file named after a fault makes that fault happen once."""

import os
import sys
from pathlib import Path

import h5py
import torch
from reference import seeded, small_cnn

sys.path.insert(0, str(Path(__file__).parents[2] / "python"))
import shardtrain


def read(name):
    with h5py.File(name) as file:
        return torch.utils.data.TensorDataset(torch.tensor(file["x"][:]), torch.tensor(file["y"][:]))


def happens(fault, task):
    if task.training and task.epoch == 1:
        try:
            Path(fault).unlink()
            return True
        except FileNotFoundError:
            pass
    return False


print("started", end="")
model = seeded(small_cnn)
optimizer = (
    torch.optim.SGD(model.parameters(), lr=123, momentum=0.9)
    if "sgd" in sys.argv
    else torch.optim.Adam(model.parameters(), lr=3e-3)
)
if "groups" in sys.argv:
    optimizer = torch.optim.SGD(
        [{"params": model[:1].parameters(), "lr": 0}, {"params": model[1:].parameters()}], lr=1
    )
for task in shardtrain.tasks(model, optimizer):
    for x, y in task.batches(read("train.h5"), read("valid.h5")):
        scores = model(torch.nn.functional.dropout(x, 0.1, task.training and "dropout" in sys.argv))
        loss = torch.nn.functional.cross_entropy(scores, y)
        if task.training:
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        sometimes = torch.nan if y[0] == 0 else 0.5
        task.record(
            loss, accuracy=(scores.argmax(1) == y).double().mean(), sometimes=sometimes, never=torch.nan
        )
    if happens("raise", task):
        raise RuntimeError("the disk is on fire")
    if happens("kill", task):
        os.kill(os.getpid(), 9)
    if happens("nan", task):
        model[0].weight.data.fill_(torch.nan)
