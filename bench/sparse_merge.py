#!/usr/bin/env python3
"""Times shardtrain-averager on 8 text files of 250,000 features each, which should merge in under a second.

scripts/build && scripts/python bench/sparse_merge.py
"""

import argparse
import gzip
import os
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

AVERAGER = Path(__file__).resolve().parents[1] / "build/bin/shardtrain-averager"
SHARDS = 8
FEATURES = 250_000
USUAL = "l2 select_k 100000"


def write_shards(folder: Path, vocabulary: int, is_gzipped: bool = False) -> list[Path]:
    """Each shard draws its features from `vocabulary` names like those of dtrain's rule features."""
    rng = random.Random(0)
    paths = []
    for shard in range(SHARDS):
        numbers = rng.sample(range(vocabulary), FEATURES)
        text = "".join(f"RB:source{n % 5003}_target{n}\t{rng.gauss(0, 0.1):.17g}\n" for n in numbers).encode()
        paths.append(folder / f"weights.{shard}.0")
        paths[-1].write_bytes(gzip.compress(text, compresslevel=6) if is_gzipped else text)
    return paths


def measure(averager: Path, title: str, inputs: list[Path], rule: str, repeats: int) -> None:
    command: list[str | Path] = [averager, "-o", inputs[0].with_name("weights.0"), "--select", rule, *inputs]
    seconds = []
    before = os.times()
    for _ in range(repeats):
        start = time.perf_counter()
        said = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        seconds.append(time.perf_counter() - start)
    kept = said.rpartition(": ")[2].partition(" from ")[0]
    after = os.times()
    cpu = (
        after.children_user + after.children_system - before.children_user - before.children_system
    ) / repeats
    print(f"{title:15} {rule:23} median {statistics.median(seconds):.2f} s, CPU {cpu:.2f} s, kept {kept}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--averager", type=Path, default=AVERAGER)
    parser.add_argument("--repeats", type=int, default=5)
    given = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        inputs = write_shards(folder, vocabulary=2 * FEATURES)
        for rule in (USUAL, "l0 select_k 100000", "median select_k 100000", "l1 cut 0"):
            measure(given.averager, "shared names", inputs, rule, given.repeats)
        inputs = write_shards(folder, vocabulary=2 * FEATURES, is_gzipped=True)
        measure(given.averager, "gzipped", inputs, USUAL, given.repeats)
        inputs = write_shards(folder, vocabulary=4000 * FEATURES)
        measure(given.averager, "distinct names", inputs, USUAL, given.repeats)


if __name__ == "__main__":
    main()
