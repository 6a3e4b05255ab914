"""Runs the real programs on small projects in temporary folders.

The GPU tests use this on hosts that have neither psutil nor PyYAML, so it imports those only where needed.
"""

import copy
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
from safetensors.torch import load_file

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("SHARDTRAIN_BIN", ROOT / "build/bin"))
METER = ROOT / "build/bench/metered_storage.so"
TOOLS = Path(sys.prefix) / "envs/tools/bin"
PATIENCE = 180  # Seconds. It only keeps a hang from stalling the suite.

MPIRUN = [
    shutil.which("mpirun", path=f"{BIN}:{Path(sys.executable).parent}:{os.environ['PATH']}"),
    "--allow-run-as-root",
    "--oversubscribe",
    "--bind-to",
    "none",
]
MPIRUN += ["--mca", "pml", "ob1", "--mca", "btl", "self,sm"]

SMALL_CNN = [
    {"conv2d": {"out": 4, "kernel": 3, "padding": 1, "bias": False}},
    "batch_norm",
    "relu",
    {"max_pool": 2},
    {"conv2d": {"out": 5, "kernel": 2}},
    "tanh",
    "flatten",
    {"linear": 3},
]
WITH_DROPOUT = [*SMALL_CNN[:-1], {"dropout": 0.3}, {"linear": 3}]


def require(condition, what):
    """Skips a test on a machine that lacks something, except in CI, which installs all of it."""
    if not condition:
        (pytest.fail if os.environ.get("SHARDTRAIN_NO_SKIPS") else pytest.skip)(f"needs {what}")


def wait_for(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.005)
    return value


def is_running(process):
    import psutil

    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def workers_of(orchestrator):
    import psutil

    def is_worker(child):
        try:
            return "--serve" in child.cmdline()
        except psutil.NoSuchProcess:
            return False

    return [child for child in psutil.Process(orchestrator.pid).children() if is_worker(child)]


def command_of(name, arguments, ranks):
    """With ranks, the program is the worker, under mpirun."""
    program = [*MPIRUN, "-n", str(ranks), BIN / "shardtrain-worker"] if ranks else [BIN / name]
    return [*program, *map(str, arguments)]


def run_program(name, *arguments, status=0, ranks=None, **options):
    done = subprocess.run(
        command_of(name, arguments, ranks), capture_output=True, text=True, timeout=PATIENCE, **options
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def images(samples, seed=0):
    """Noisy pictures of three classes that a small network can tell apart."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, 3, samples)
    pictures = rng.standard_normal((samples, 2, 6, 6)).astype(np.float32)
    pictures[np.arange(samples), 0, 2 * labels] += 1.5
    return {"x": pictures, "y": labels}


class Project:
    """A config and its data. It starts as a small classification task, which tests then change."""

    def __init__(self, folder):
        self.folder = folder
        self.processes = []
        self.train = self.write("train.h5", images(103))
        self.valid = self.write("valid.h5", images(41, seed=1))
        self.config = {
            "data": {"train": "train.h5", "valid": "valid.h5", "inputs": ["x"], "targets": ["y"]},
            "model": {"layers": copy.deepcopy(SMALL_CNN)},
            "train": {
                "epochs": 2,
                "batch_size": 8,
                "loss": "cross_entropy",
                "optimizer": {"name": "adam", "lr": 3e-3},
            },
            "merge": {},
            "launch": {"threads": 1, "device": "cpu"},
        }

    def write(self, name, datasets, **storage):
        with h5py.File(self.folder / name, "w") as file:
            for key, values in datasets.items():
                file.create_dataset(key, data=values, **storage)
        return datasets

    def set(self, **sections):
        for section, values in sections.items():
            self.config[section].update(values)
        return self

    def config_text(self):
        import yaml

        return yaml.safe_dump(self.config, sort_keys=False)

    def arguments(self, arguments, work):
        (self.folder / "config.yaml").write_text(self.config_text())
        return ["-c", "config.yaml", "-w", work, *map(str, arguments)]

    def run(self, *arguments, work="work", program="orchestrate", **options):
        return run_program(program, *self.arguments(arguments, work), cwd=self.folder, **options)

    def bytes_read(self, *arguments):
        """Runs it, and counts what all its processes read of data files."""
        log = self.folder / "reads"
        log.write_text("")
        meter = {"LD_PRELOAD": str(METER), "STORAGE_LOG": str(log)}
        self.run(*arguments, env=os.environ | meter)
        return sum(map(int, log.read_text().split()))

    def start(self, *arguments, work="work", program="orchestrate", ranks=None, prefix=(), **options):
        options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True, **options}
        command = [*prefix, *command_of(program, self.arguments(arguments, work), ranks)]
        self.processes.append(subprocess.Popen(command, cwd=self.folder, **options))
        return self.processes[-1]

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()

    def weights(self, work="work", name="model"):
        return load_file(self.folder / work / f"{name}.safetensors")

    def model_bytes(self, work="work"):
        return (self.folder / work / "model.safetensors").read_bytes()

    def metrics(self, work="work"):
        return [json.loads(line) for line in (self.folder / work / "metrics.jsonl").read_text().splitlines()]

    def outcome(self, work="work"):
        """All that must not depend on how a run was carried out."""
        varying = {"seconds", "data_wait_fraction", "retries"}
        metrics = [{key: line[key] for key in line.keys() - varying} for line in self.metrics(work)]
        return self.model_bytes(work), (self.folder / work / "best.safetensors").read_bytes(), metrics

    def worker_logs(self, work="work"):
        return "".join(path.read_text() for path in (self.folder / work / "logs").glob("worker-*"))

    def retries(self, work="work"):
        return sum(line["retries"] for line in self.metrics(work))

    def last_round(self, work="work"):
        return max(
            (int(path.stem) for path in (self.folder / work / "commits").glob("[0-9]*.json")), default=-1
        )

    def reports(self, work="work"):
        """What the workers last said."""
        found = []
        for path in (self.folder / work / "pool/reports").glob("[0-9]*.json"):
            try:
                found.append(json.loads(path.read_text()))
            except FileNotFoundError:
                continue
        return found
