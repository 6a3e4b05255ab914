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
from functools import partial
from pathlib import Path

import h5py
import torch
from ddp_fashion_mnist import SCALE, make_model
from safetensors.torch import load_file

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT / "data/fashion-mnist"
EPOCHS = "3"
KEEP_FREED_MEMORY = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**40),
}  # as the worker sets itself


def run_shardtrain(mode: str, model: Path) -> None:
    files = [
        f"--config={ROOT}/configs/fashion-mnist.yaml",
        f"--output={model}",
        f"--work-dir={model.parent}/work",
    ]
    options = [
        "-s",
        "2",
        "-e",
        EPOCHS,
        "--set=launch.threads=1",
        "--set=launch.device=cpu",
        f"--set=merge.mode={mode}",
    ]
    subprocess.run([ROOT / "build/bin/orchestrate", *files, *options], check=True, stdout=subprocess.DEVNULL)


def run_ddp(is_tuned: bool, model: Path) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--master-addr=127.0.0.1", f"--master-port={port}"]
    script = [
        str(ROOT / "bench/ddp_fashion_mnist.py"),
        str(DATA),
        str(model),
        "--epochs",
        EPOCHS,
        *["--tuned"] * is_tuned,
    ]
    variables = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"} | (KEEP_FREED_MEMORY if is_tuned else {})
    subprocess.run(
        [*torchrun, *loopback, *script], check=True, stdout=subprocess.DEVNULL, env=os.environ | variables
    )


SIDES = {
    "files": partial(run_shardtrain, "files"),
    "mpi_gradients": partial(run_shardtrain, "mpi_gradients"),
    "tuned DDP": partial(run_ddp, True),
    "stock DDP": partial(run_ddp, False),
}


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
        print(f"{name:<14} {seconds:6.1f} s   test accuracy {judge(model):.2%}", flush=True)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    if not (DATA / "test.h5").exists():
        parser.error(f"{DATA} is missing; run scripts/python scripts/idx_to_hdf5.py")

    turns = [{name: measure(name, train) for name, train in SIDES.items()} for _ in range(repeats)]
    medians = {name: statistics.median(turn[name] for turn in turns) for name in SIDES}
    print("\nmedians, and how many times as fast as tuned and as stock DDP:")
    for name, seconds in medians.items():
        tuned, stock = (medians[peer] / seconds for peer in ("tuned DDP", "stock DDP"))
        print(f"{name:<14} {seconds:6.1f} s {tuned:6.2f} {stock:6.2f}")


if __name__ == "__main__":
    main()
