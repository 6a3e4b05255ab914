#!/usr/bin/env python3
"""The peer: configs/fashion-mnist.yaml as PyTorch's DDP tutorial would have it, with an h5py DataLoader.

Start it with torchrun. Like shardtrain, it validates after each epoch and saves the model.
"""

import argparse
from pathlib import Path

import h5py
import torch
import torch.distributed as dist
from safetensors.torch import save_file
from torch import nn
from torch.utils.data import DataLoader, Dataset, DistributedSampler

BATCH_SIZE = 64
SCALE = 0.0039216


def make_model() -> nn.Sequential:
    def block(before: int, after: int) -> list[nn.Module]:
        return [nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(2)]

    head = [nn.Flatten(), nn.Linear(32 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)]
    return nn.Sequential(*block(1, 16), *block(16, 32), *head)


class Pictures(Dataset[tuple[torch.Tensor, int]]):
    def __init__(self, path: Path) -> None:
        self.file = h5py.File(path)
        self.images, self.labels = self.file["images"], self.file["labels"]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return torch.from_numpy(self.images[index])[None] * SCALE, int(self.labels[index])


@torch.no_grad()
def accuracy(model: nn.Module, loader: DataLoader[tuple[torch.Tensor, int]]) -> float:
    model.eval()
    counts = torch.zeros(2)
    for images, labels in loader:
        counts += torch.tensor([(model(images).argmax(1) == labels).sum(), len(labels)])
    dist.all_reduce(counts)
    return float(counts[0] / counts[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--epochs", type=int, required=True)
    arguments = parser.parse_args()

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    network = make_model()
    model = nn.parallel.DistributedDataParallel(network)
    train, test = Pictures(arguments.data / "train.h5"), Pictures(arguments.data / "test.h5")
    sampler: DistributedSampler[int] = DistributedSampler(train)
    train_loader = DataLoader(train, BATCH_SIZE, sampler=sampler)
    test_loader = DataLoader(test, BATCH_SIZE, sampler=DistributedSampler(test, shuffle=False))
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, arguments.epochs * len(train_loader))

    for epoch in range(arguments.epochs):
        sampler.set_epoch(epoch)
        network.train()
        for images, labels in train_loader:
            optimizer.zero_grad()
            torch.autograd.backward(nn.functional.cross_entropy(model(images), labels))
            optimizer.step()
            schedule.step()
        reached = accuracy(model, test_loader)
        if dist.get_rank() == 0:
            print(f"epoch {epoch + 1}: accuracy {reached:.4f}")
            save_file(network.state_dict(), arguments.output)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
