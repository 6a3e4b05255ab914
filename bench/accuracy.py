#!/usr/bin/env python3
"""Prints the final accuracy or error of a training in bench/studies.py, against shards and merge settings.

A column is a merge interval; or `sync`, one shard with the batches of all; or `muon`, the same in PyTorch
with Muon. Settings may follow it, or these words: `mean` for the plain mean, `momentum` for Nesterov's outer
step, and `x2` for twice the learning rate. Without such a factor, `sync` and `muon` take the power of 2 that
is best for the first seed.

    scripts/python bench/accuracy.py mlp --shards 8 32 --columns auto "15 mean" "15 train.epochs=3" sync
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import yaml
from measuring import BUILD, read_metrics
from studies import STUDIES
from workloads import ROOT

RULES = {"mean": "merge.outer.momentum=0", "momentum": "merge.outer.orthogonalize=false"}


def config_of(study: str) -> Path:
    return STUDIES[study].config(ROOT / "data/accuracy" / study)


def output_of(*command: object) -> str:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    return done.stdout


@cache
def final_figure(study: str, shards: int, column: str, seed: int) -> float:
    config = config_of(study)
    train = yaml.safe_load(config.read_text())["train"]
    interval, *words = column.split()
    rate = float(train["optimizer"]["lr"]) * next((float(word[1:]) for word in words if word[0] == "x"), 1)
    all_batches = shards * train["batch_size"]
    if interval == "muon":
        return float(
            output_of(sys.executable, ROOT / "bench/muon.py", study, config, all_batches, rate, seed)
        )

    settings = [f"train.shards={shards}", f"merge.every={interval}"]
    if interval == "sync":
        settings = ["train.shards=1", f"train.batch_size={all_batches}"]
    settings += [f"train.seed={seed}", f"train.optimizer.lr={rate}"]
    settings += [RULES.get(word, word) for word in words if word[0] != "x"]
    # Thousands of tasks each save a file, which takes less time in memory.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        # A worker alone gives the bits of any pool, and leaves the other cores to other runs.
        flags = [f"--config={config}", f"--work-dir={folder}", *(f"--set={item}" for item in settings)]
        output_of(BUILD / "bin/shardtrain-worker", *flags)
        return read_metrics(Path(folder))[-1][STUDIES[study].metric]


def best_factor(score: Callable[[float], float]) -> float:
    """Doubles or halves a factor for as long as that raises its score."""
    factor = 2.0
    while (better := max(factor, factor * 2, factor / 2, key=score)) != factor:
        factor = better
    return factor


def tuned(study: str, shards: int, column: str) -> str:
    if not column.startswith(("sync", "muon")) or " x" in column:
        return column
    sign = 1 if STUDIES[study].metric == "valid_accuracy" else -1
    best = best_factor(lambda factor: sign * final_figure(study, shards, f"{column} x{factor:g}", 0))
    return f"{column} x{best:g}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--shards", type=int, nargs="+")
    parser.add_argument("--columns", nargs="+", default=["auto", "15 momentum", "sync"])
    parser.add_argument("--seeds", type=int, default=3, help="how many to average")
    parser.add_argument("--jobs", type=int, default=os.process_cpu_count(), help="how many runs at once")
    arguments = parser.parse_args()
    study = arguments.study
    config_of(study)

    cells = [
        (shards, column)
        for shards in arguments.shards or [STUDIES[study].shards]
        for column in arguments.columns
    ]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        cells = list(pool.map(lambda cell: (cell[0], tuned(study, *cell)), cells))
        runs = [
            [pool.submit(final_figure, study, *cell, seed) for seed in range(arguments.seeds)]
            for cell in cells
        ]
        for (shards, column), seeds in zip(cells, runs, strict=True):
            figures = [run.result() for run in seeds]
            each = ", ".join(f"{figure:.4f}" for figure in figures)
            print(
                f"{study} on {shards} shards, {column}: {statistics.mean(figures):.4f} ({each})", flush=True
            )


if __name__ == "__main__":
    main()
