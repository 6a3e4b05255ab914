#!/usr/bin/env python3
"""The peers: configs/fashion-mnist.yaml in PyTorch DDP. Start it with torchrun.

Stock is DDP's tutorial with an h5py DataLoader. Tuned has its data in memory, channels-last and fused Adam.
Like shardtrain, both validate after each epoch and save the model.
"""

import argparse
from collections.abc import Iterable, Iterator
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


class Stock:
    def __init__(self, path: Path, shuffle: bool) -> None:
        pictures = Pictures(path)
        self.sampler: DistributedSampler[int] = DistributedSampler(pictures, shuffle=shuffle)
        self.loader = DataLoader(pictures, BATCH_SIZE, sampler=self.sampler)
        self.steps = len(self.loader)

    def batches(self, epoch: int) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        self.sampler.set_epoch(epoch)
        yield from self.loader


class InMemory:
    def __init__(self, path: Path, shuffle: bool) -> None:
        with h5py.File(path) as file:
            self.images = torch.from_numpy(file["images"][:])[:, None] * SCALE
            self.labels = torch.from_numpy(file["labels"][:]).long()
        self.shuffle = shuffle
        self.steps = -(-len(self.labels) // dist.get_world_size() // BATCH_SIZE)

    def batches(self, epoch: int) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        count, generator = len(self.labels), torch.Generator().manual_seed(epoch)
        order = torch.randperm(count, generator=generator) if self.shuffle else torch.arange(count)
        for rows in torch.split(order[dist.get_rank() :: dist.get_world_size()], BATCH_SIZE):
            yield self.images[rows].to(memory_format=torch.channels_last), self.labels[rows]


@torch.no_grad()
def accuracy(model: nn.Module, loader: Iterable[tuple[torch.Tensor, torch.Tensor]]) -> float:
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
    parser.add_argument("--tuned", action="store_true")
    arguments = parser.parse_args()

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    network = make_model()
    if arguments.tuned:
        for parameter in network.parameters():
            if parameter.dim() == 4:
                parameter.data = parameter.data.to(memory_format=torch.channels_last)
    model = nn.parallel.DistributedDataParallel(network, gradient_as_bucket_view=arguments.tuned)
    source = InMemory if arguments.tuned else Stock
    train, test = source(arguments.data / "train.h5", True), source(arguments.data / "test.h5", False)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3, fused=arguments.tuned or None)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, arguments.epochs * train.steps)

    for epoch in range(arguments.epochs):
        network.train()
        for images, labels in train.batches(epoch):
            optimizer.zero_grad()
            torch.autograd.backward(nn.functional.cross_entropy(model(images), labels))
            optimizer.step()
            schedule.step()
        reached = accuracy(model, test.batches(epoch))
        if dist.get_rank() == 0:
            print(f"epoch {epoch + 1}: accuracy {reached:.4f}")
            save_file(
                {name: value.contiguous() for name, value in network.state_dict().items()}, arguments.output
            )
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
