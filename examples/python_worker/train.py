"""An ordinary PyTorch classifier of the images in two HDF5 files, as a shardtrain worker."""

import sys

import h5py
import shardtrain
import torch
from torch import nn
from torch.utils.data import TensorDataset


def read(path: str) -> TensorDataset:
    with h5py.File(path, locking=False) as file:
        return TensorDataset(torch.tensor(file["images"][:]) / 255, torch.tensor(file["labels"][:]).long())


train_set, valid_set = read(sys.argv[1]), read(sys.argv[2])
torch.manual_seed(0)
model = nn.Sequential(nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Dropout(0.1), nn.Linear(128, 10))
optimizer = torch.optim.Adam(model.parameters())

for task in shardtrain.tasks(model, optimizer):
    for x, y in task.batches(train_set, valid_set):
        scores = model(x)
        loss = nn.functional.cross_entropy(scores, y)
        if task.training:
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
        task.record(loss, accuracy=(scores.argmax(1) == y).float().mean())
