"""A script for traffic.py, whose batches sleep. It logs the time of each batch.

If SLOW_CARD is set, the first process to train takes twice as long.
"""

import argparse
import contextlib
import os
import time
from pathlib import Path

import shardtrain
import torch
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--width", type=int, default=64)
parser.add_argument("--seconds", type=float, default=0.05, help="of each batch")
parser.add_argument("--batches", type=int, nargs="+", default=[100], help="of a shard, and of its validation")
parser.add_argument("--waits", action="store_true", help="for the end of validation")
given = parser.parse_args()

run = shardtrain.Run(train_ahead=not given.waits)
data = [DataLoader(TensorDataset(torch.randn(count * run.shards, given.width))) for count in given.batches]
loaders = run.shard(data[0], data[1]) if len(data) == 2 else (run.shard(data[0]),)
model = torch.nn.Linear(given.width, given.width)
optimizer = torch.optim.Adam(model.parameters(), 1e-6)
run.track(model=model, optimizer=optimizer)
slow_process = Path("slow-process")

for epoch in run.epochs(6):
    for loader in loaders:
        for (x,) in loader:
            start = time.perf_counter()
            loss = model(x).square().mean()
            if loader is loaders[0]:
                optimizer.zero_grad()
                torch.autograd.backward(loss)
                optimizer.step()
            run.record(loss=loss)
            with contextlib.suppress(FileExistsError):
                slow_process.symlink_to(str(os.getpid()))
            is_slow = "SLOW_CARD" in os.environ and slow_process.readlink().name == str(os.getpid())
            time.sleep(max(0, start + given.seconds * (1 + is_slow) - time.perf_counter()))
            with Path(f"batches-{os.getpid()}").open("a") as log:
                print(epoch, time.perf_counter() - start, file=log)
    if run.is_main:
        print(run.metrics)
