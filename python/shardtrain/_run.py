"""What a script sees of shardtrain."""

import multiprocessing
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, overload

import torch
from torch.utils.data import DataLoader

from ._channel import Channel
from ._checks import Checks, hash_sources
from ._epochs import EpochLoop, on_device
from ._loaders import Loader, ShardedDataLoader, batch_sizes
from ._reader import FileLoader
from ._seeds import seed_unseeded_generators
from ._state import State

_PROTOCOL = 2
_BUILT_IN_METRICS = ("loss", "accuracy", "mae", "dice", "recall")


def choose_device(wanted: str, slot: int) -> torch.device:
    gpus = 0 if wanted == "cpu" else torch.cuda.device_count()
    if wanted == "cuda" and not gpus:
        raise RuntimeError("this run needs CUDA, but PyTorch finds no GPU")
    return torch.device(f"cuda:{slot % gpus}" if gpus else "cpu")


def _count(name: str, value: int) -> int:
    if isinstance(value, bool) or int(value) != value or value < 1:
        raise ValueError(f"{name}: expected a whole number of at least 1, found {value!r}")
    return int(value)


class Epochs:
    """The numbers of the epochs in which this worker has tasks, counted from 0."""

    def __init__(self, run: "Run", count: int) -> None:
        self._run, self._count = run, count

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[int]:
        return self._run._start()


class Run:
    """Connects a script to its run. Make it before the model and the data.

    Args:
        accumulate: Merges and hand-overs come only after multiples of this many batches.
        steps_per_epoch: An epoch has this many batches per shard, instead of one pass over the data.
        monitor: This recorded validation metric decides the best epoch and early stopping.
        direction: This says whether less or more of `monitor` is better.
        train_ahead: Idle workers begin the next epoch during validation, so that epoch must not read files
            that the main worker writes after the loops.
        config: `python train.py` reads this config. Under orchestrate, -c names it.
        work_dir: `python train.py` keeps its run here. Under orchestrate, -w names it.
    """

    def __init__(
        self,
        *,
        accumulate: int = 1,
        steps_per_epoch: int | None = None,
        monitor: str = "loss",
        direction: Literal["min", "max"] | None = None,
        train_ahead: bool = False,
        config: str | os.PathLike[str] | None = None,
        work_dir: str | os.PathLike[str] = "work",
    ) -> None:
        if getattr(multiprocessing.current_process(), "_inheriting", False):
            raise RuntimeError(
                "a DataLoader's process has imported the script; make the Run under `if __name__ ...`"
            )
        monitor = monitor.removeprefix("valid_")
        if direction not in ("min", "max") and (direction or monitor not in _BUILT_IN_METRICS):
            raise ValueError(
                f"cannot tell whether more of {monitor} is better; expected direction 'min' or 'max'"
            )
        self._accumulate = _count("accumulate", accumulate)
        self._trains_ahead = bool(train_ahead)
        self._settings: dict[str, Any] = {
            "train.steps_per_epoch": None
            if steps_per_epoch is None
            else _count("steps_per_epoch", steps_per_epoch),
            "train.monitor": monitor,
            "train.monitor_direction": direction,
        }
        flags = {"--work-dir": work_dir, "--config": config}
        self._channel = Channel({flag: os.fspath(path) for flag, path in flags.items() if path is not None})
        self._greeting = self._channel.receive("script_protocol")
        if self._greeting["script_protocol"] != _PROTOCOL:
            raise RuntimeError("the Python package and shardtrain-worker are of different releases")
        if config is not None and not self._greeting["has_config_file"]:
            raise RuntimeError(f"the script names the config {config}, so orchestrate needs it too, with -c")
        self._given: dict[str, Any] = self._greeting["given"]
        self._settings |= self._given

        self.device = choose_device(self._greeting["device"], self._greeting["slot"])
        self.shards: int = self._greeting["shards"]
        self.work_dir = Path(self._greeting["work"])
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
        torch.set_num_threads(self._greeting["threads"])
        seed_unseeded_generators(self._given.get("train.seed", 0) % 2**32)
        self._tracked: dict[str, Any] = {}
        self._loaders: list[Loader] = []
        self._loop: EpochLoop | None = None

    @property
    def is_main(self) -> bool:
        """After an epoch's loops, this is true in the one worker whose changes are committed."""
        return self._loop.is_main if self._loop else bool(self._greeting["is_main"])

    @property
    def metrics(self) -> dict[str, Any]:
        """Holds the last epoch's means over all shards, as train_NAME and valid_NAME."""
        return self._loop.metrics if self._loop else {}

    @property
    def step(self) -> int:
        """Counts the training batches that a shard has finished in the whole run."""
        return self._loop.step if self._loop else 0

    @overload
    def shard(self, train: DataLoader[Any], /) -> Loader: ...
    @overload
    def shard(self, train: DataLoader[Any], valid: DataLoader[Any], /) -> tuple[Loader, Loader]: ...
    def shard(
        self, train: DataLoader[Any], valid: DataLoader[Any] | None = None, /
    ) -> Loader | tuple[Loader, ...]:
        """Returns loaders with the same data sets and options, which yield the batches of this
        worker's tasks."""
        first = ShardedDataLoader(train, self._given.get("train.batch_size"))
        loaders: list[Loader] = [first] if valid is None else [first, ShardedDataLoader(valid, None)]
        if described := self._greeting["data"]:
            counts = [described[split]["samples"] for split in ("train", "valid")]
            if counts != [*(loader.samples for loader in loaders), 0][:2]:
                raise ValueError(
                    f"the config has {counts[0]} samples for training and {counts[1]} for validation, but "
                    f"the loaders have {' and '.join(str(loader.samples) for loader in loaders)}; remove the "
                    "config's data"
                )
        self._settings.setdefault("data.shuffle", first.shuffles)
        return self._adopt(loaders, first.drop_last)

    def loaders(self, batch_size: int = 64) -> Any:
        """Returns a loader over the config's training data or, if it has validation data, a pair of
        loaders."""
        described = self._greeting["data"]
        if not described or not described["train"]["columns"]:
            raise RuntimeError(
                "run.loaders() needs a config with data files; name it with Run(config=...) and -c"
            )
        batch_size = self._given.get("train.batch_size", _count("batch_size", batch_size))
        splits = [described[split] for split in ("train", "valid") if described[split]["samples"]]
        return self._adopt(
            [FileLoader(split, batch_size, self._channel, self.device) for split in splits], False
        )

    def _adopt(self, loaders: list[Loader], drops_last: bool) -> Loader | tuple[Loader, ...]:
        if self._loaders:
            raise RuntimeError("the run has its loaders already; give both to one call of run.shard()")
        for loader in loaders:
            if loader.samples == 0:
                raise ValueError("a loader's data set is empty")
            loader._length = len(batch_sizes(-(-loader.samples // self.shards), loader.batch_size))
            loader._iterate = self._batches
        train, steps, multiple = loaders[0], self._settings["train.steps_per_epoch"], self._accumulate
        is_trimmed = drops_last or multiple > 1
        if steps and steps % multiple:
            raise ValueError(f"steps_per_epoch is {steps}, which is not a multiple of accumulate, {multiple}")
        if steps or is_trimmed:
            train._length = steps or train.samples // self.shards // (train.batch_size * multiple) * multiple
        if train.samples < self.shards or len(train) == 0:
            raise ValueError(
                f"{train.samples} samples are too few for a step on each of {self.shards} shards"
            )
        self._settings |= {
            "train.batch_size": train.batch_size,
            "train.batch_multiple": multiple if is_trimmed else None,
        }
        self._loaders = loaders
        return train if len(loaders) == 1 else tuple(loaders)

    def _batches(self, loader: Loader) -> Iterator[Any]:
        if self._loop:
            return self._loop.batches(loader)
        return (on_device(batch, self.device) for batch in loader._whole())

    def track(self, **objects: Any) -> None:
        """Names what training changes: modules, optimizers, tensors, generators, dicts, or anything
        with state_dict()."""
        if self._loop:
            raise RuntimeError("run.track() must come before the loop over run.epochs()")
        for name, value in objects.items():
            if not name.isidentifier() or self._tracked.get(name, value) is not value:
                raise ValueError(
                    f"cannot track {name!r}: expected a new name of letters, digits and underscores"
                )
        self._tracked |= {name: value for name, value in objects.items() if value is not None}

    def record(self, **metrics: torch.Tensor | float) -> None:
        """Takes means over the current batch, which become the epoch's train_NAME or valid_NAME."""
        if not self._loop:
            raise RuntimeError("run.record() belongs within the loop over run.epochs()")
        self._loop.record(metrics)

    def epochs(self, count: int) -> Epochs:
        """Takes the place of range(count). orchestrate's -e overrides the count."""
        self._settings["train.epochs"] = self._given.get("train.epochs", _count("epochs", count))
        return Epochs(self, self._settings["train.epochs"])

    def _start(self) -> Iterator[int]:
        if self._loop:
            raise RuntimeError("a script can loop over run.epochs() only once")
        if not self._loaders:
            raise RuntimeError("the run has no data; call run.shard() or run.loaders() before run.epochs()")
        self._settings.setdefault("train.seed", torch.initial_seed() % 2**63)
        wrapped = [loader for loader in self._loaders if isinstance(loader, ShardedDataLoader)]
        state = State(self._tracked, self.device)
        checks = Checks(
            state,
            {
                name: loader.dataset
                for name, loader in zip(("dataset", "valid_dataset"), wrapped, strict=False)
            },
        )
        state.note_settings()
        self._channel.send(
            {
                "settings": self._settings,
                "train_samples": self._loaders[0].samples,
                "valid_samples": sum(loader.samples for loader in self._loaders[1:]),
                "reads_config_data": not wrapped,
                "trains_ahead": self._trains_ahead,
                "data_hash": "".join(loader.fingerprint() for loader in wrapped),
                "sources": hash_sources(),
            }
        )
        self._loop = EpochLoop(self._channel, state, checks, self._loaders, self.device, self._settings)
        return self._loop.epochs()
