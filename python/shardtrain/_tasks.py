"""Makes an ordinary PyTorch training loop a shardtrain worker that speaks protocol 1.

    for task in shardtrain.tasks(model, optimizer):
        for x, y in task.batches(train_set, valid_set):
            loss = loss_function(model(x), y)
            if task.training:
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            task.record(loss)

docs/workers.md describes the protocol.
"""

import json
import math
import random
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sized
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch.amp.grad_scaler import GradScaler
from torch.utils._pytree import tree_map_only
from torch.utils.data import Dataset, default_collate

from ._run import choose_device
from ._spectral import refresh_spectral_norms, spectral_norms
from ._state import copy_for_file
from ._untracked import Untracked, reachable, script_frame, variables_of

PROTOCOL = 1
STATE_PREFIX = "optimizer/"


def _say(message: dict[str, Any]) -> None:
    sys.stdout.write(f"@shardtrain {json.dumps(message)}\n")
    sys.stdout.flush()


class Task:
    """One shard's batches between two merges, or its part of the validation data."""

    def __init__(
        self, request: dict[str, Any], optimizer: torch.optim.Optimizer, device: torch.device
    ) -> None:
        self.request = request
        self.training: bool = request["kind"] == "train"
        self.epoch: int = request["epoch"]
        self.device = device
        self._optimizer = optimizer
        self._batch_size = 0
        self._recorded = 0
        self._sums: dict[str, Any] = defaultdict(float)
        self._counts: dict[str, Any] = defaultdict(int)

    def steps(self) -> Iterator[list[int]]:
        """Yields each batch's sample numbers, after seeding the generators and setting the learning rate."""
        done, last_report = 0, time.monotonic()
        for step in self.request["steps"]:
            random.seed(step["seed"])
            np.random.seed(step["seed"])
            torch.manual_seed(step["seed"])
            for group in self._optimizer.param_groups if step["lr"] is not None else []:
                group["lr"] = step["lr"] * group["shardtrain_share"]
            self._batch_size = len(step["samples"])
            yield step["samples"]
            done += self._batch_size
            if time.monotonic() > last_report + 0.2:
                _say({"samples_done": done})
                last_report = time.monotonic()

    def batches(
        self,
        train: Dataset[Any],
        valid: Dataset[Any] | None = None,
        collate: Callable[[list[Any]], Any] = default_collate,
    ) -> Iterator[Any]:
        """Yields each batch on the task's device. A validation fraction is drawn from `train`."""
        dataset = train if self.request["data"] == "train" else valid
        if dataset is None:
            raise ValueError("the config has validation data, so batches() needs its data set too")
        if isinstance(dataset, Sized) and len(dataset) != self.request["data_samples"]:
            raise ValueError(
                f"the config has {self.request['data_samples']} samples, but the data set {len(dataset)}"
            )
        for samples in self.steps():
            batch = collate([dataset[sample] for sample in samples])
            yield tree_map_only(torch.Tensor, lambda tensor: tensor.to(self.device), batch)

    def record(self, loss: torch.Tensor | float, **metrics: torch.Tensor | float) -> None:
        """Takes the means of the current batch. A metric becomes valid_NAME, and skips NaN."""
        self._recorded += self._batch_size
        for name, mean in {"loss": loss, **metrics}.items():
            value = torch.as_tensor(mean).detach().double()
            counts = value.isfinite() | (name == "loss")
            self._sums[name] += value.where(counts, 0) * self._batch_size
            self._counts[name] += counts * self._batch_size

    def _answer(self) -> dict[str, Any]:
        samples = sum(len(step["samples"]) for step in self.request["steps"])
        if self._recorded != samples:
            raise RuntimeError(
                f"record() must be called once a batch; it saw {self._recorded} of {samples} samples"
            )
        means = {name: float(total / self._counts[name]) for name, total in self._sums.items()}
        finite = {name: mean if math.isfinite(mean) else None for name, mean in means.items()}
        return {"loss": finite.pop("loss"), "metrics": finite}


def _load(request: dict[str, Any], model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
    if request["weights"]:
        tensors = load_file(request["weights"])
        model.load_state_dict(
            {name: tensor for name, tensor in tensors.items() if not name.startswith(STATE_PREFIX)}
        )
        if request["shards"] > 1:
            refresh_spectral_norms(model)
    optimizer.state.clear()
    parameters = dict(model.named_parameters())
    for key, tensor in (load_file(request["optimizer_state"]) if request["optimizer_state"] else {}).items():
        if key.startswith(STATE_PREFIX):
            name, _, kind = key.removeprefix(STATE_PREFIX).rpartition("/")
            optimizer.state[parameters[name]][kind] = tensor.clone()
    optimizer.load_state_dict(optimizer.state_dict())  # This moves each tensor to where it belongs.


def _save(path: str, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
    tensors = dict(model.state_dict())
    for name, parameter in model.named_parameters():
        for kind, value in optimizer.state.get(parameter, {}).items():
            if value is not None:
                tensors[f"{STATE_PREFIX}{name}/{kind}"] = torch.as_tensor(value)
    buffers = json.dumps([name for name, _ in model.named_buffers(remove_duplicate=False)])
    metadata = {"format": "pt", "shardtrain.buffers": buffers}
    if vectors := {id(vector) for _, *pair in spectral_norms(model) for vector in pair}:
        names = [
            name for name, buffer in model.named_buffers(remove_duplicate=False) if id(buffer) in vectors
        ]
        metadata["shardtrain.unmerged"] = json.dumps(names)
    save_file({name: copy_for_file(name, tensor) for name, tensor in tensors.items()}, path, metadata)


def _warnings(request: dict[str, Any], model: torch.nn.Module) -> list[str]:
    if request["shards"] == 1 or not any(spectral_norms(model)):
        return []
    return [
        "the exported model has shard 0's vectors for its spectral norms; run some batches in training mode "
        "before you use it, or train with shardtrain.Run, which exports fitted vectors"
    ]


def tasks(model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> Iterator[Task]:
    """Yields tasks until the run ends. Each finds the model loaded, on its device and in its mode."""
    highest = max(float(group["lr"]) for group in optimizer.param_groups)
    for group in optimizer.param_groups:
        group["shardtrain_share"] = float(group["lr"]) / highest if highest else 1.0
    # A part that the script has put in evaluation mode within a training model is frozen.
    frozen = [module for module in model.modules() if model.training and not module.training]
    untracked = None
    for line in sys.stdin:
        request = json.loads(line)
        if request["protocol"] != PROTOCOL:
            raise RuntimeError(f"this module speaks protocol {PROTOCOL}, not {request['protocol']}")
        device = choose_device(request["device"], request["slot"])
        torch.set_num_threads(request["threads"])
        _load(request, model.to(device), optimizer)

        if untracked is None:
            advice = "make it part of the model, set the rate with train.schedule, or use shardtrain.Run"
            variables = variables_of(script_frame()) | {"optimizer": optimizer}
            # A GradScaler finds its scale again, so losing it changes bits but spoils no model.
            scalers = {
                name: value for name, value, _ in reachable(variables) if isinstance(value, GradScaler)
            }
            untracked = Untracked(variables, [model, optimizer, *scalers.values()], advice)
            warnings = [
                f"each process has its own {name}, so the bits depend on the workers; use shardtrain.Run"
                for name, scaler in scalers.items()
                if scaler.is_enabled()
            ]

        answer: dict[str, Any] = {"gpus": torch.cuda.device_count() if device.type == "cuda" else 0}
        if request["kind"] != "init":
            task = Task(request, optimizer, device)
            model.train(task.training)
            for module in frozen:
                module.training = False
            with torch.set_grad_enabled(task.training):
                yield task
            answer |= task._answer() | {"warnings": untracked.check() + warnings + _warnings(request, model)}
        if request["output"]:
            _save(request["output"], model, optimizer)
        _say(answer)
