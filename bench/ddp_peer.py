#!/usr/bin/env python3
"""The peers: a workload in PyTorch. Start it with torchrun.

Stock is DDP with h5py behind a DataLoader. Tuned has its data in memory, channels-last and fused Adam. Like
shardtrain, both validate and save the model after each epoch. Loop is tuned without DDP, and prints the
seconds of its training steps alone.
"""

import argparse
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import h5py
import torch
import torch.distributed as dist
from safetensors.torch import save_file
from torch import nn
from torch.utils.data import DataLoader, Dataset, DistributedSampler
from workloads import WORKLOADS, Workload, channels_last

Batch = tuple[torch.Tensor, torch.Tensor]


def order_seed(epoch: int) -> int:
    return 1000 * torch.initial_seed() + epoch


class Samples(Dataset[Batch]):
    def __init__(self, workload: Workload, path: Path) -> None:
        self.workload, self.file = workload, h5py.File(path)
        self.inputs, self.targets = (self.file[name] for name in workload.datasets)

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: int) -> Batch:
        return self.workload.as_inputs(self.inputs[index]), self.workload.as_targets(self.targets[index])


class Stock:
    def __init__(self, workload: Workload, path: Path, shuffle: bool) -> None:
        samples = Samples(workload, path)
        self.sampler: DistributedSampler[int] = DistributedSampler(samples, shuffle=shuffle)
        self.loader = DataLoader(samples, workload.batch_size, sampler=self.sampler)
        self.steps = len(self.loader)

    def batches(self, epoch: int) -> Iterator[Batch]:
        self.sampler.set_epoch(order_seed(epoch))
        yield from self.loader


class InMemory:
    def __init__(self, workload: Workload, path: Path, shuffle: bool) -> None:
        self.inputs, self.targets = workload.read(path)
        self.shuffle, self.batch_size = shuffle, workload.batch_size
        self.steps = -(-len(self.targets) // dist.get_world_size() // self.batch_size)

    def batches(self, epoch: int) -> Iterator[Batch]:
        count, generator = len(self.targets), torch.Generator().manual_seed(order_seed(epoch))
        order = torch.randperm(count, generator=generator) if self.shuffle else torch.arange(count)
        for rows in torch.split(order[dist.get_rank() :: dist.get_world_size()], self.batch_size):
            yield channels_last(self.inputs[rows]), self.targets[rows]


@torch.no_grad()
def accuracy(model: nn.Module, batches: Iterable[Batch]) -> float:
    model.eval()
    counts = torch.zeros(2)
    for inputs, labels in batches:
        counts += torch.tensor([(model(inputs).argmax(1) == labels).sum(), len(labels)])
    dist.all_reduce(counts)
    return float(counts[0] / counts[1])


def train(workload: Workload, kind: str, output: Path) -> None:
    is_tuned = kind != "stock"
    network = workload.make_model()
    for parameter in network.parameters() if is_tuned else []:
        parameter.data = channels_last(parameter.data)
    model: nn.Module = network
    if kind != "loop":
        model = nn.parallel.DistributedDataParallel(network, gradient_as_bucket_view=is_tuned)
    source = InMemory if is_tuned else Stock
    training = source(workload, workload.train, shuffle=True)
    validation = source(workload, workload.valid, shuffle=False) if workload.valid else None

    rate, eps = (3e-3, 1e-8) if workload.classifies else (2e-3, 1e-7)
    optimizer = torch.optim.Adam(model.parameters(), lr=rate, eps=eps, fused=is_tuned or None)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, workload.epochs * training.steps)

    start = time.perf_counter()
    for epoch in range(workload.epochs):
        network.train()
        for inputs, targets in training.batches(epoch):
            optimizer.zero_grad()
            torch.autograd.backward(workload.loss(model(inputs), targets))
            optimizer.step()
            if workload.classifies:
                schedule.step()
        if kind == "loop":
            continue
        if validation:
            print(f"epoch {epoch + 1}: accuracy {accuracy(model, validation.batches(epoch)):.4f}")
        if dist.get_rank() == 0:
            save_file({name: value.contiguous() for name, value in network.state_dict().items()}, output)
    if kind == "loop" and dist.get_rank() == 0:
        print(time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("kind", choices=["stock", "tuned", "loop"])
    parser.add_argument("output", type=Path)
    parser.add_argument("seed", type=int)
    arguments = parser.parse_args()

    torch.manual_seed(arguments.seed)
    dist.init_process_group("gloo")
    train(WORKLOADS[arguments.workload], arguments.kind, arguments.output)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
