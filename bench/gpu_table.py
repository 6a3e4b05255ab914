"""Measures one part of the table in docs/gpus.md, and prints its figures. scripts/gpu-check runs it.

shardtrain's rates are of whole epochs after the first, with their loading, saving and commits. PyTorch's
are of training steps alone. On the CPU the work is small, and only shows that the measurements run.
"""

import dataclasses
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gpu_peers as peers
import h5py
import numpy as np
import torch
from gpu_check import FIGURE_MARK
from numpy.typing import NDArray
from workloads import ROOT, WORKLOADS, cosmoflow

DEVICE = torch.device(os.environ["SHARDTRAIN_DEVICE"])
ON_GPU = DEVICE.type == "cuda"
CORES = len(os.sched_getaffinity(0))
DEBIANS_PICTURES = Path("/usr/share/datasets/fashion-mnist")
PEER_SECONDS = 10 if ON_GPU else 1


def report(work: str, name: str, measured: str, target: str = "", is_met: bool | None = None) -> None:
    if ON_GPU and is_met is not None:
        target += ": met" if is_met else ": missed"
    print(FIGURE_MARK + json.dumps({"work": work, "name": name, "measured": measured, "target": target}))


def report_ratio(work: str, peer: str, own_rate: float, peer_rate: float, target: float) -> None:
    ratio = own_rate / peer_rate
    measured = f"{ratio:.2f} x ({own_rate:,.0f} and {peer_rate:,.0f} samples/s)"
    report(work, f"beside {peer}", measured, f"{target:g} x", ratio >= target)


def write(path: Path, datasets: dict[str, NDArray[Any]]) -> Path:
    with h5py.File(path, "w") as file:
        file.update(datasets)
    return path


def orchestrate(
    folder: Path, config: Path | dict[str, Any], settings: dict[str, Any]
) -> list[dict[str, float]]:
    """Trains one shard into folder/work, and returns the metrics of the epochs after the first."""
    if isinstance(config, dict):
        (folder / "config.yaml").write_text(json.dumps(config))
        config = folder / "config.yaml"
    settings = {"train.shards": 1, "merge.mode": "files", "launch.device": DEVICE.type} | settings
    command = [
        f"{os.environ['SHARDTRAIN_BIN']}/orchestrate",
        f"--config={config}",
        f"--work-dir={folder}/work",
    ]
    subprocess.run(
        [*command, *(f"--set={key}={json.dumps(value)}" for key, value in settings.items())], check=True
    )
    return [json.loads(line) for line in (folder / "work/metrics.jsonl").read_text().splitlines()][1:]


def rate_of(epochs: list[dict[str, float]]) -> float:
    return statistics.median(epoch["samples"] / epoch["seconds"] for epoch in epochs)


def make_pictures(folder: Path) -> str:
    """Writes train.h5 and test.h5, and says what they hold."""
    source = os.environ.get("SHARDTRAIN_FASHION_MNIST")
    if source or DEBIANS_PICTURES.is_dir():
        converter = ROOT / "scripts/idx_to_hdf5.py"
        subprocess.run([sys.executable, converter, source or DEBIANS_PICTURES, "-o", folder], check=True)
        return "Fashion-MNIST"
    rng = np.random.default_rng(0)
    patterns = rng.integers(0, 32, (10, 28, 28), np.uint8)
    for name, count in (("train", 60_000), ("test", 10_000)):
        labels = rng.integers(0, 10, count, np.uint8)
        images = patterns[labels] + rng.integers(0, 128, (count, 28, 28), np.uint8)
        write(folder / f"{name}.h5", {"images": images, "labels": labels})
    return "synthetic pictures in Fashion-MNIST's shape"


def measure_cosmoflow(folder: Path) -> None:
    side, samples, copies = (128, 32, 32) if ON_GPU else (32, 8, 4)
    work = f"CosmoFlow at {side}^3 x 12, bf16, from cached files"
    workload = dataclasses.replace(WORKLOADS["cosmoflow"], make_model=partial(cosmoflow, side))
    rng = np.random.default_rng(0)
    cubes = rng.integers(0, 256, (samples, side, side, side, 12), np.uint16)
    first = write(
        folder / "cubes-0.h5", {"3Dmap": cubes, "unitPar": rng.uniform(-1, 1, (samples, 4)).astype("f4")}
    )
    # Links make an epoch long without filling the disk. Every sample is still read, checked and copied.
    files = [first, *(folder / f"cubes-{copy}.h5" for copy in range(1, copies))]
    for file in files[1:]:
        file.hardlink_to(first)

    settings = {"data.train": list(map(str, files)), "data.valid": None, "data.buffer_samples": samples}
    training = {"train.epochs": 3, "train.batch_size": workload.batch_size, "train.precision": "bf16"}
    epochs = orchestrate(
        folder, ROOT / "configs/cosmoflow.yaml", settings | training | {"train.cudnn_autotune": True}
    )
    wait = max(epoch["data_wait_fraction"] for epoch in epochs)
    report(work, "data wait", f"{wait:.1%}", "under 1%", wait < 0.01)

    step = peers.make_step(workload, DEVICE, tuned=True, bf16=True)
    tuned = peers.rate(step, peers.from_device(workload, first, DEVICE), DEVICE, PEER_SECONDS)
    report_ratio(work, "a tuned loop with its data on the device", rate_of(epochs), tuned, 0.95)
    loaded = peers.rate(step, peers.from_files(workload, files, DEVICE, min(CORES, 8)), DEVICE, PEER_SECONDS)
    report_ratio(work, "h5py behind a DataLoader", rate_of(epochs), loaded, 2)


def measure_classifier(name: str, folder: Path) -> None:
    work = f"{name.upper()} on {make_pictures(folder)}"
    workload = dataclasses.replace(WORKLOADS[name], train=folder / "train.h5", valid=folder / "test.h5")
    settings = {"data.train": str(workload.train), "data.valid": None, "merge.every": "epoch"}
    epochs = orchestrate(
        folder, ROOT / "configs" / workload.config, settings | {"train.epochs": 5 if ON_GPU else 2}
    )
    accuracy = workload.judge(folder / "work/model.safetensors")
    report(work, "test accuracy, by PyTorch", f"{accuracy:.1f}%")
    if accuracy < 85:
        sys.exit(f"an accuracy of {accuracy:.1f}% is too low for a model that has trained correctly")

    batches = peers.from_device(workload, workload.train, DEVICE)
    eager = peers.rate(peers.make_step(workload, DEVICE, tuned=False), batches, DEVICE, PEER_SECONDS)
    report_ratio(work, "eager PyTorch", rate_of(epochs), eager, 3)
    if not ON_GPU:
        return report(work, "beside PyTorch's CUDA graphs", "needs a GPU", "1 x")
    graph = peers.as_cuda_graph(peers.make_step(workload, DEVICE, tuned=True, capturable=True), next(batches))
    report_ratio(
        work, "PyTorch's CUDA graphs", rate_of(epochs), peers.rate(graph, batches, DEVICE, PEER_SECONDS), 1
    )


def measure_script(folder: Path) -> None:
    work = f"A PyTorch script, the CNN on {make_pictures(folder)}"
    data, samples = (folder / "train.h5", 60_000) if ON_GPU else (folder / "test.h5", 10_000)
    os.environ["PYTHONPATH"] = os.pathsep.join([str(ROOT / "python"), *sys.path])

    def command(mode: str) -> list[str]:
        return [
            sys.executable,
            str(ROOT / "bench/gpu_script.py"),
            mode,
            DEVICE.type,
            str(data),
            str(folder / mode),
        ]

    config = {"worker": {"command": shlex.join(command("worker"))}, "data": {"train": {"samples": samples}}}
    orchestrate(folder, config, {"train.epochs": 2, "train.batch_size": 64, "launch.threads": 1})
    subprocess.run(command("alone"), check=True)
    served, alone = (float((folder / mode).read_text()) for mode in ("worker", "alone"))
    report_ratio(work, "the script alone, between merges", served, alone, 0.97)


def measure_weights(folder: Path) -> None:
    width = 10_000 if ON_GPU else 2_000
    values = np.random.default_rng(0).standard_normal((64, width), np.float32)
    config = {
        "data": {
            "train": str(write(folder / "data.h5", {"x": values, "y": values})),
            "inputs": ["x"],
            "targets": ["y"],
        },
        "model": {"layers": [{"linear": width}]},
        "train": {"loss": "mse", "optimizer": "adam", "epochs": 3},
    }
    orchestrate(folder, config, {})
    result = json.loads(max(folder.glob("work/rounds/*/train-0.*result.json")).read_text())
    seconds = result["tally"]["exchange_seconds"]
    work = f"A task of {width**2 / 1e6:.0f}M parameters with Adam's state"
    report(work, "loading and saving", f"{seconds:.2f} s", "under 0.5 s", seconds < 0.5)


PARTS: dict[str, Callable[[Path], None]] = {
    "cosmoflow": measure_cosmoflow,
    "mlp": partial(measure_classifier, "mlp"),
    "cnn": partial(measure_classifier, "cnn"),
    "script": measure_script,
    "weights": measure_weights,
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        PARTS[sys.argv[1]](Path(scratch))
