"""The loaders that a script loops over, and the one that wraps a DataLoader."""

import hashlib
import itertools
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence, Sized
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from torch.utils import data

from ._channel import Message
from ._seeds import mix, seed_generators

Key = tuple[int, list[int]]  # A batch's seed and its samples.


def batch_sizes(samples: int, batch_size: int) -> list[int]:
    """A last batch of one sample joins the one before it, because batch norm cannot train on it."""
    whole, rest = divmod(samples, batch_size)
    if whole > 0 and rest == 1:
        return [batch_size] * (whole - 1) + [batch_size + 1]
    return [batch_size] * whole + [rest] * (rest > 0)


class Loader(ABC):
    """Yields the batches of this worker's tasks. Its len() is one shard's batches in an epoch."""

    def __init__(self, samples: int, batch_size: int) -> None:
        self.samples = samples
        self.batch_size = batch_size
        self._length = 0
        self._iterate: Callable[[Loader], Iterator[Any]] = Loader._whole

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        return self._iterate(self)

    @abstractmethod
    def _read(self, task: Message) -> Iterator[Any]:
        """Yields a task's batches."""

    @abstractmethod
    def _any_batch(self) -> Any: ...

    def _whole(self) -> Iterator[Any]:
        raise RuntimeError("run.loaders() can be looped over only once an epoch, training first")

    def _end_epoch(self) -> None:  # noqa: B027
        """Lets go of whatever the script may change between epochs."""


def _seeded(seed: int, samples: list[int]) -> list[int]:
    seed_generators(seed)
    return samples


class _SeedingBatch(list[int]):
    """A DataLoader's process unpickles a batch's samples just before it loads them, which seeds that
    process."""

    seed = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return _seeded, (self.seed, list(self))


class _BatchQueue:
    """A batch sampler that goes on from one task into the next, so that the DataLoader reads ahead."""

    def __init__(self, has_processes: bool) -> None:
        self._has_processes = has_processes
        self._waiting: deque[Key] = deque()
        self.issued: deque[Key] = deque()
        self._has_ended = True

    def __iter__(self) -> Iterator[list[int]]:
        while self._waiting:
            self.issued.append(self._waiting.popleft())
            seed, samples = self.issued[-1]
            batch = _SeedingBatch(samples)
            batch.seed = seed
            yield batch if self._has_processes else _seeded(seed, samples)
        self._has_ended = True

    def plan(self, keys: list[Key]) -> bool:
        """Returns whether the batches that are being read are the first of `keys`."""
        goes_on = list(self.issued) == (keys if self._has_ended else keys[: len(self.issued)])
        if not goes_on:
            self.issued.clear()
            self._has_ended = False
        self._waiting = deque(keys[len(self.issued) :])
        return goes_on


def _lists_samples(value: Any, dataset: Any) -> bool:
    is_list = isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim == 1)
    return is_list and len(value) == len(dataset)


def _label(value: Any) -> str:
    """Keeps whole numbers and the ends of paths, because a job may copy its files to a folder of its own."""
    if isinstance(value, list | tuple):
        return " ".join(map(_label, value[:65]))
    return PurePath(str(value)).name if isinstance(value, str | PurePath | int | np.integer) else ""


class ShardedDataLoader(Loader):
    def __init__(self, loader: data.DataLoader[Any], batch_size: int | None) -> None:
        if not isinstance(loader, data.DataLoader):
            raise TypeError(f"run.shard takes a DataLoader, not a {type(loader).__name__}")
        sampler, dataset = loader.sampler, loader.dataset
        if isinstance(dataset, data.IterableDataset) or not isinstance(dataset, Sized):
            raise TypeError(
                "run.shard needs a data set with len() and indexing, to give each shard its samples"
            )
        if loader.batch_size is None:
            raise ValueError(
                "run.shard makes the batches itself, so it needs a batch_size, and no batch_sampler"
            )
        takes_each_once = type(sampler) is data.SequentialSampler or (
            type(sampler) is data.RandomSampler and not sampler.replacement
        )
        self._indices: Sequence[int] = range(len(dataset))
        if type(sampler) is data.SubsetRandomSampler:
            self._indices = [int(index) for index in sampler.indices]
        elif not takes_each_once or len(sampler) != len(dataset):  # type: ignore[arg-type]
            raise ValueError(
                f"run.shard cannot honour this {type(sampler).__name__}, because an epoch uses each sample "
                "once; use shuffle=True, and a Subset to choose or repeat samples"
            )
        super().__init__(len(self._indices), batch_size or loader.batch_size)
        self.dataset = dataset
        self.shuffles = type(sampler) is not data.SequentialSampler
        self.drop_last = loader.drop_last
        self._original = loader
        self._close()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._original, name)

    def _close(self) -> None:
        self._queue = _BatchQueue(self._original.num_workers > 0)
        self._loader: data.DataLoader[Any] | None = None
        self._batches: Iterator[Any] = iter(())

    def _end_epoch(self) -> None:
        # New processes see what the script has changed in its data set.
        if not self._original.persistent_workers:
            self._close()

    def _whole(self) -> Iterator[Any]:
        return iter(self._original)

    def _any_batch(self) -> Any:
        count = min(self.samples, self.batch_size)
        return next(
            self._read({"samples": range(count), "count": count, "seed": 0, "first_step": 0, "upcoming": []})
        )

    def _keys(self, task: Message) -> list[Key]:
        samples = (self._indices[sample] for sample in task["samples"])
        return [
            (mix(task["seed"], -1 - step), list(itertools.islice(samples, size)))
            for step, size in enumerate(batch_sizes(task["count"], self.batch_size), task["first_step"])
        ]

    def _read(self, task: Message) -> Iterator[Any]:
        original, keys = self._original, self._keys(task)
        ahead = [
            key
            for later in task["upcoming"] * (original.num_workers > 0)
            if original.persistent_workers or later["data_epoch"] == task["data_epoch"]
            for key in self._keys(later)
        ]
        if self._loader is None:
            kept = ("num_workers", "collate_fn", "pin_memory", "timeout", "worker_init_fn", "prefetch_factor")
            self._loader = data.DataLoader(
                self.dataset,
                batch_sampler=self._queue,
                persistent_workers=original.num_workers > 0,
                multiprocessing_context=original.multiprocessing_context,
                generator=torch.Generator(),
                **{name: getattr(original, name) for name in kept},
            )
        if not self._queue.plan(keys + ahead):
            self._batches = iter(self._loader)
        for _ in keys:
            batch = next(self._batches)
            self._queue.issued.popleft()
            yield batch

    def fingerprint(self) -> str:
        """Hashes what an unseeded split or an unsorted listing would change. It loads no sample, which might
        open a file."""
        digest, dataset = hashlib.sha256(repr(self._indices).encode()), self.dataset
        while isinstance(dataset, data.Subset):
            digest.update(torch.as_tensor(dataset.indices).numpy().tobytes())
            dataset = dataset.dataset
        for value in getattr(dataset, "__dict__", {}).values():
            if isinstance(value, dict) and set(map(type, value.values())) == {int}:
                digest.update(repr(sorted(map(_label, value.items()))).encode())
            elif _lists_samples(value, dataset):
                digest.update(_label(list(value[:: len(value) // 64 + 1])).encode())
        tensors: Sequence[torch.Tensor] = dataset.tensors if isinstance(dataset, data.TensorDataset) else ()
        for tensor in tensors:
            # Two digits leave room for hosts that round differently while they prepare the data.
            values = tensor[:: len(tensor) // 16 + 1].flatten()
            digest.update(
                " ".join(f"{value:.2g}" for value in values[:: len(values) // 32 + 1].tolist()).encode()
            )
        return digest.hexdigest()[:16]
