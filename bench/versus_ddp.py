#!/usr/bin/env python3
"""Times shardtrain and two-process PyTorch DDP on Fashion-MNIST: whole processes, in turn.

Run it on an idle machine, after scripts/build and scripts/idx_to_hdf5.py:

    scripts/python bench/versus_ddp.py
"""

import argparse
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import h5py
import torch
from ddp_fashion_mnist import SCALE, make_model
from safetensors.torch import load_file

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT / "data/fashion-mnist"
EPOCHS = "3"


def run_shardtrain(model: Path) -> None:
    files = [
        f"--config={ROOT}/configs/fashion-mnist.yaml",
        f"--output={model}",
        f"--work-dir={model.parent}/work",
    ]
    options = ["-s", "2", "-e", EPOCHS, "--set", "launch.threads=1", "--set", "launch.device=cpu"]
    subprocess.run([ROOT / "build/bin/orchestrate", *files, *options], check=True, stdout=subprocess.DEVNULL)


def run_ddp(model: Path) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--master-addr=127.0.0.1", f"--master-port={port}"]
    subprocess.run(
        [*torchrun, *loopback, ROOT / "bench/ddp_fashion_mnist.py", DATA, model, "--epochs", EPOCHS],
        check=True,
        stdout=subprocess.DEVNULL,
        env=os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"},  # torchrun's own thread count
    )


@torch.no_grad()
def judge(weights: Path) -> float:
    model = make_model().eval()
    model.load_state_dict(load_file(weights), strict=True)
    with h5py.File(DATA / "test.h5") as file:
        images, labels = torch.tensor(file["images"][:])[:, None] * SCALE, torch.tensor(file["labels"][:])
    guesses = torch.cat([model(batch).argmax(1) for batch in torch.split(images, 500)])
    return float((guesses == labels).double().mean())


def measure(name: str, train: Callable[[Path], None]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "final.safetensors"
        start = time.perf_counter()
        train(model)
        seconds = time.perf_counter() - start
        print(f"{name:<11} {seconds:6.1f} s   test accuracy {judge(model):.2%}", flush=True)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    if not (DATA / "test.h5").exists():
        parser.error(f"{DATA} is missing; run scripts/python scripts/idx_to_hdf5.py")

    pairs = [(measure("shardtrain", run_shardtrain), measure("stock DDP", run_ddp)) for _ in range(repeats)]
    ours, theirs = (statistics.median(side) for side in zip(*pairs, strict=True))
    print(f"medians: shardtrain {ours:.1f} s, stock DDP {theirs:.1f} s; {theirs / ours:.2f} times as fast")


if __name__ == "__main__":
    main()
