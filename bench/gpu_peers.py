"""The PyTorch loops that gpu_table.py compares shardtrain with. Each gives samples a second."""

import itertools
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from ddp_peer import Batch, Samples
from torch.utils.data import ConcatDataset, DataLoader
from workloads import Workload, channels_last

WARM_UP_STEPS = 5

Step = Callable[[torch.Tensor, torch.Tensor], None]


def wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def make_step(
    workload: Workload, device: torch.device, *, tuned: bool, bf16: bool = False, capturable: bool = False
) -> Step:
    """Tuned has channels-last weights, fused Adam and cuDNN's autotuning."""
    torch.backends.cudnn.benchmark = tuned
    model = workload.make_model().to(device)
    for parameter in model.parameters() if tuned else []:
        parameter.data = channels_last(parameter.data)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, fused=tuned or None, capturable=capturable)

    def step(inputs: torch.Tensor, targets: torch.Tensor) -> None:
        optimizer.zero_grad()
        with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
            loss = workload.loss(model(inputs), targets)
        torch.autograd.backward(loss)
        optimizer.step()

    return step


def as_cuda_graph(step: Step, example: Batch) -> Step:
    inputs, targets = (tensor.clone() for tensor in example)
    # The first steps allocate the optimizer's state and choose algorithms, which a graph must not capture.
    side = torch.cuda.Stream()  # type: ignore[no-untyped-call]
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(WARM_UP_STEPS):
            step(inputs, targets)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step(inputs, targets)

    def replay(new_inputs: torch.Tensor, new_targets: torch.Tensor) -> None:
        inputs.copy_(new_inputs)
        targets.copy_(new_targets)
        graph.replay()

    return replay


def from_device(workload: Workload, file: Path, device: torch.device) -> Iterator[Batch]:
    """Whole batches that are converted and on the device already, over and over."""
    inputs, targets = (torch.split(tensor.to(device), workload.batch_size) for tensor in workload.read(file))
    batches = zip(map(channels_last, inputs), targets, strict=True)
    return itertools.cycle([batch for batch in batches if len(batch[1]) == workload.batch_size])


def from_files(workload: Workload, files: list[Path], device: torch.device, readers: int) -> Iterator[Batch]:
    """h5py behind a DataLoader, whose batches are pinned and then copied without waiting."""
    samples: ConcatDataset[Batch] = ConcatDataset([Samples(workload, file) for file in files])
    loader = DataLoader(
        samples,
        workload.batch_size,
        shuffle=True,
        num_workers=readers,
        pin_memory=device.type == "cuda",
        persistent_workers=True,
        multiprocessing_context="fork",
    )
    while True:
        for inputs, targets in loader:
            yield channels_last(inputs.to(device, non_blocking=True)), targets.to(device, non_blocking=True)


def rate(step: Step, batches: Iterator[Batch], device: torch.device, seconds: float) -> float:
    """Times about that many seconds of training."""

    def train(seconds: float) -> float:
        samples, started = 0, time.perf_counter()
        for count, (inputs, targets) in enumerate(batches, start=1):
            step(inputs, targets)
            samples += len(targets)
            if count >= WARM_UP_STEPS and time.perf_counter() - started > seconds:
                break
        wait_for(device)
        return samples / (time.perf_counter() - started)

    train(0)  # chooses algorithms, while a DataLoader fills its queue
    train(seconds / 2)  # drains that queue to its steady level
    return train(seconds)
