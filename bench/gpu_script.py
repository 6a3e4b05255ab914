"""One PyTorch loop, alone or as a shardtrain worker. It writes the samples a second of its last epoch.

gpu_script.py alone|worker DEVICE DATA.h5 RATE_FILE
"""

import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import shardtrain
import torch
from ddp_peer import Batch
from gpu_peers import wait_for
from torch.utils.data import DataLoader, TensorDataset
from workloads import WORKLOADS

EPOCHS = 2


def main(mode: str, device: torch.device, data: Path, rate_file: Path) -> None:
    workload = WORKLOADS["cnn"]
    samples = TensorDataset(*workload.read(data))
    model = workload.make_model().to(device)
    optimizer = torch.optim.Adam(model.parameters())

    def train(batches: Iterable[Batch], record: Callable[[torch.Tensor], object]) -> None:
        started = time.perf_counter()
        for inputs, targets in batches:
            loss = workload.loss(model(inputs.to(device)), targets.to(device))
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            record(loss)
        wait_for(device)
        rate_file.write_text(str(len(samples) / (time.perf_counter() - started)))

    if mode == "worker":
        for task in shardtrain.tasks(model, optimizer):
            train(task.batches(samples), task.record)
        return
    torch.set_num_threads(1)
    total = torch.zeros((), device=device)
    for _ in range(EPOCHS):
        train(DataLoader(samples, workload.batch_size, shuffle=True), lambda loss: total.add_(loss.detach()))


if __name__ == "__main__":
    main(sys.argv[1], torch.device(sys.argv[2]), Path(sys.argv[3]), Path(sys.argv[4]))
