#!/usr/bin/env python3
"""Prints test accuracy on Fashion-MNIST against shard count and merge interval.

A column is an interval, `epoch`, or `sync`: one shard with the batches of all. Settings may follow it:

    scripts/python bench/accuracy.py mlp --shards 8 --columns epoch 15 "15 train.optimizer.lr=6e-3"
"""

import argparse
import os
import statistics
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from measuring import read_metrics
from workloads import ROOT, WORKLOADS, Workload

EPOCHS = {"mlp": 10, "cnn": 5}


def accuracy(workload: Workload, shards: int, column: str, seed: int) -> float:
    interval, *settings = column.split()
    plan = [f"train.shards={shards}", f"merge.every={interval}"]
    if interval == "sync":
        plan = ["train.shards=1", "merge.every=epoch", f"train.batch_size={shards * workload.batch_size}"]
    with tempfile.TemporaryDirectory() as folder:
        _, *arguments = workload.command(Path(folder), *plan, f"train.seed={seed}", *settings)
        # A worker alone gives the bits of any pool, and leaves the other cores to other runs.
        done = subprocess.run(
            [ROOT / "build/bin/shardtrain-worker", *arguments], capture_output=True, text=True
        )
        if done.returncode != 0:
            raise SystemExit(done.stderr)
        return 100 * read_metrics(Path(folder))[-1]["valid_accuracy"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workload", choices=EPOCHS)
    parser.add_argument("--shards", type=int, nargs="+", default=[2, 4, 8, 16, 32])
    parser.add_argument("--columns", nargs="+", default=["epoch", "15", "sync train.optimizer.lr=6e-3"])
    parser.add_argument("--seeds", type=int, default=3, help="how many to average")
    arguments = parser.parse_args()
    workload = replace(WORKLOADS[arguments.workload], epochs=EPOCHS[arguments.workload])

    print("| Shards |", " | ".join(arguments.columns), "|\n|" + "---|" * (len(arguments.columns) + 1))
    with ThreadPoolExecutor(os.process_cpu_count()) as pool:
        table = {
            shards: [
                [pool.submit(accuracy, workload, shards, column, seed) for seed in range(arguments.seeds)]
                for column in arguments.columns
            ]
            for shards in arguments.shards
        }
        for shards, row in table.items():
            means = (statistics.mean(run.result() for run in cell) for cell in row)
            print(f"| {shards} |", " | ".join(f"{mean:.2f}" for mean in means), "|", flush=True)


if __name__ == "__main__":
    main()
