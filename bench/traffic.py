#!/usr/bin/env python3
"""Measures what a round costs at real model sizes and on slow storage.

Each case counts from the commit of round 2 to that of the last round, so start-up is left out. With
--beside, the programs of another build run each case too.

    scripts/build all && scripts/python bench/traffic.py --beside ../released/build/bin
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
from measuring import BUILD, print_table, write_config

ROUNDS = 5


class Round(NamedTuple):
    seconds: float
    read: float
    written: float
    calls: float


def mean_round(command: list[object], folder: Path, variables: Mapping[str, object]) -> Round:
    counters = np.memmap(folder / "counters", np.int64, "w+", shape=4)
    disk = {"DISK_FOLDER": folder / "work", "DISK_COUNTERS": folder / "counters", **variables}
    disk["LD_PRELOAD"] = BUILD / "bench/shared_disk.so"
    environment = os.environ | {name: str(value) for name, value in disk.items()}
    marks = []
    with subprocess.Popen(list(map(str, command)), cwd=folder, env=environment) as orchestrator:
        for number in (2, ROUNDS):
            while not (folder / f"work/commits/{number:08}.json").exists():
                if orchestrator.poll():
                    raise SystemExit("the run has failed")
                time.sleep(0.005)
            marks.append(np.array([time.perf_counter(), *counters[:3]]))
    return Round(*(marks[1] - marks[0]) / (ROUNDS - 2))


def train_layers(programs: Path, widths: list[int], shards: int, *flags: str, **disk: float) -> Round:
    """Each round is an epoch of one small batch a shard, so it is nearly all overhead."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with h5py.File(folder / "data.h5", "w") as file:
            file["x"] = np.random.default_rng(0).standard_normal((4 * shards, widths[0]), np.float32)
            file["y"] = np.arange(4 * shards) % 2
        layers = [layer for width in widths[1:] for layer in ({"linear": width}, "tanh")][:-1]
        train = {"batch_size": 4, "epochs": ROUNDS + 1, "optimizer": {"name": "adam", "lr": 1e-6}}
        config = write_config(folder / "config.yaml", {"train": "data.h5"}, layers, **train)
        return mean_round(
            [programs / "orchestrate", "--quiet", "-c", config, "-s", shards, *flags], folder, disk
        )


def bytes_moved(programs: Path, *flags: str) -> str:
    cost, values = train_layers(programs, [2000, 1980, 20], 16, "-p2", *flags), 16 * 4e6
    return f"{cost.read / values:.2f} + {cost.written / values:.2f}"


def slow_transfers(programs: Path) -> str:
    cost = train_layers(programs, [5000, 5000, 2], 8, "-p2", DISK_BYTES_PER_SECOND=200e6)
    return f"{cost.seconds:.1f} s, for {(cost.read + cost.written) / 1e9:.1f} GB"


def slow_metadata(programs: Path) -> str:
    cost = train_layers(programs, [8, 16, 2], 64, "-p4", DISK_LATENCY=0.02)
    return f"{cost.seconds:.1f} s, for {cost.calls:.0f} calls"


def sleep_through(programs: Path, folder: Path, flags: list[str], arguments: str, **disk: float) -> Round:
    """Two cores cannot train on four workers at once, so the script sleeps instead."""
    script = [sys.executable, Path(__file__).with_name("sleeping_script.py"), *arguments.split()]
    flags = ["--quiet", f"-e{ROUNDS + 1}", "--set=merge.every=epoch", *flags]
    variables = {"PYTHONPATH": programs.parents[1] / "python", **disk}
    return mean_round([programs / "orchestrate", *flags, "--", *script], folder, variables)


def wait_for_merge(programs: Path, split_above: str) -> str:
    flags = ["-s18", "-p2", f"--set=merge.split_above={split_above}"]
    with tempfile.TemporaryDirectory() as name:
        arguments = "--width=5000 --batches=1 --seconds=1.5"
        sleep_through(programs, Path(name), flags, arguments, DISK_BYTES_PER_SECOND=200e6)
        waits = [
            next(folder.glob("merged-*")).stat().st_mtime
            - max(result.stat().st_mtime for result in folder.glob("train-*.result.json"))
            for folder in sorted(Path(name).glob("work/rounds/*"))[-2:]
        ]
    return f"{np.mean(waits):.1f} s"


def busy_share(programs: Path, shards: int, *flags: str, arguments: str = "") -> str:
    with tempfile.TemporaryDirectory() as name:
        cost = sleep_through(programs, Path(name), [f"-s{shards}", "-p4", *flags], arguments)
        batches = np.concatenate([np.loadtxt(log, ndmin=2) for log in Path(name).glob("batches-*")])
    busy = batches[(batches[:, 0] >= 2) & (batches[:, 0] < ROUNDS), 1].sum() / (ROUNDS - 2)
    return f"{busy / (4 * cost.seconds):.1%}"


CASES: dict[str, Callable[[Path], str]] = {
    "bytes": bytes_moved,
    "frozen": lambda programs: bytes_moved(programs, "--set=model.freeze=['0']"),
    "bandwidth": slow_transfers,
    "latency": slow_metadata,
}
SCRIPT_CASES: dict[str, Callable[[Path], str]] = {
    "even": lambda programs: busy_share(programs, 4),
    "uneven": lambda programs: busy_share(programs, 5),
    "validation": lambda programs: busy_share(programs, 5, arguments="--batches 100 50"),
    "validation-waits": lambda programs: busy_share(programs, 5, arguments="--batches 100 50 --waits"),
    "early-sums": lambda programs: wait_for_merge(programs, "never"),
    "early-parts": lambda programs: wait_for_merge(programs, "1M"),
    "slow-card": lambda programs: busy_share(programs, 4, "--set=launch.setup=export SLOW_CARD=1"),
}
TITLES_AND_TARGETS = {
    "bytes": (
        "Bytes read + written a round, for each parameter and shard: 4M parameters, 16 shards on 2 workers",
        "12 in all",
    ),
    "frozen": ("The same with 99% frozen", "1 in all"),
    "bandwidth": (
        "A round at 200 MB/s: 25M parameters, 8 shards on 2 workers",
        "a third of release ce6e38e's",
    ),
    "latency": ("A round when each metadata call and fsync takes 20 ms: 64 shards on 4 workers", "8 s"),
    "uneven": ("Workers' time on batches, with tasks of 5 s: 5 shards on 4 workers", "90%"),
    "even": ("The same with 4 shards", ""),
    "slow-card": ("The same with 4 shards, and one worker at half speed", ""),
    "validation": ("The same with 5 shards, which each validate for 2.5 s, under `train_ahead`", ""),
    "validation-waits": ("The same without `train_ahead`", ""),
    "early-sums": (
        "From the last result to the merged weights at 200 MB/s: 25M parameters, 18 shards on 2 workers",
        "",
    ),
    "early-parts": ("The same when the workers split the merge", ""),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    cases = CASES | SCRIPT_CASES
    parser.add_argument("cases", nargs="*", choices=cases, help="by default all")
    parser.add_argument("--beside", type=Path, metavar="BIN", help="is left out of the cases with a script")
    given = parser.parse_args()

    def row(name: str) -> list[str]:
        title, target = TITLES_AND_TARGETS[name]
        cells = [title, cases[name](BUILD / "bin"), target]
        if given.beside:
            cells.append(cases[name](given.beside.resolve()) if name in CASES else "")
        return cells

    print_table(
        ["", "Measured", "Target", *(["Beside"] if given.beside else [])],
        map(row, given.cases or TITLES_AND_TARGETS),
    )


if __name__ == "__main__":
    main()
