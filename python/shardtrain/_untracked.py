"""Finds state that training changes but that would stay behind in one process."""

import inspect
import itertools
import random
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from types import FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import DataLoader

GENERATORS = (torch.Generator, np.random.RandomState, np.random.Generator, random.Random)
_DEEPEST, _MOST_ITEMS, _MOST_OBJECTS = 6, 256, 20_000  # A data set may hold millions of objects.


def script_frame() -> FrameType:
    """Returns the frame whose loop is asking for the next item, past generators such as tqdm's."""
    frame = sys._getframe()
    while frame.f_back and (
        frame.f_globals.get("__package__") == __package__ or frame.f_code.co_flags & inspect.CO_GENERATOR
    ):
        frame = frame.f_back
    return frame


def variables_of(frame: FrameType) -> dict[str, Any]:
    return {name: value for name, value in {**frame.f_globals, **frame.f_locals}.items() if name[:1] != "_"}


def _is_open(value: Any) -> bool:
    """Returns whether an object's attributes may be the script's state."""
    is_ours = type(value).__module__.startswith(f"{__package__}.")
    return not is_ours and not isinstance(value, type | ModuleType | FunctionType | torch.Tensor)


def _children(name: str, value: Any) -> Iterable[tuple[str, Any]]:
    if isinstance(value, nn.Module):
        attributes = (
            (f"{path}.{key}".lstrip("."), item)
            for path, module in value.named_modules()
            for key, item in vars(module).items()
            if isinstance(item, GENERATORS)
        )
        parts = itertools.chain(value.named_parameters(), value.named_buffers(), attributes)
        return ((f"{name}.{key}", item) for key, item in parts)
    if isinstance(value, Optimizer):
        return (
            (f"{name}.param_groups[{number}]['params'][{place}]", parameter)
            for number, group in enumerate(value.param_groups)
            for place, parameter in enumerate(group["params"])
        )
    if isinstance(value, DataLoader):
        return [(f"{name}.dataset", value.dataset)]
    if isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return ((f"{name}[{key!r}]", item) for key, item in itertools.islice(items, _MOST_ITEMS))
    if not _is_open(value):
        return ()
    return ((f"{name}.{key}", item) for key, item in list(getattr(value, "__dict__", {}).items()))


def reachable(roots: dict[str, Any]) -> Iterator[tuple[str, Any, bool]]:
    """Yields each object under its shortest name, and whether it belongs to a module."""
    queue, seen = deque((name, value, 0, False) for name, value in roots.items()), dict[int, Any]()
    while queue and len(seen) < _MOST_OBJECTS:
        name, value, depth, is_in_module = queue.popleft()
        if id(value) in seen or isinstance(value, str | int | float):
            continue
        seen[id(value)] = value
        yield name, value, is_in_module
        if depth < _DEEPEST:
            queue.extend(
                (*child, depth + 1, isinstance(value, nn.Module)) for child in _children(name, value)
            )


def summary(value: Any) -> Any:
    """Returns something small that changes with the value, even through `.data`, which no version counts."""
    if isinstance(value, torch.Tensor):
        return repr(value.detach().sum().item())
    if isinstance(value, dict):
        return [summary(item) for item in value.values()]
    if isinstance(value, list | tuple):
        return [summary(item) for item in value]
    if isinstance(value, np.ndarray):
        return value.tobytes()
    return repr(value) if isinstance(value, int | float) else None


def _state_of(value: Any, is_weight: bool) -> Any:
    if isinstance(value, torch.Tensor):
        return summary(value) if is_weight else value._version
    if isinstance(value, torch.Generator | np.random.RandomState):
        return summary(value.get_state())
    if isinstance(value, np.random.Generator):
        return summary(value.bit_generator.state)
    if isinstance(value, random.Random):
        return value.getstate()
    if isinstance(value, Optimizer):
        return getattr(value, "_shardtrain_has_stepped", False)
    return summary(value.state_dict())


def _note_step(optimizer: Optimizer, *_: Any) -> None:
    optimizer._shardtrain_has_stepped = True  # type: ignore[attr-defined]


def _is_ordinary(tensor: torch.Tensor) -> bool:
    is_special = (
        nn.parameter.is_lazy(tensor) or tensor.is_meta or tensor.is_quantized or tensor.is_inference()
    )
    return tensor.layout == torch.strided and not is_special


def _covered_by(tracked: Any) -> Iterator[Any]:
    """Yields what a tracked object's state holds. That of a scheduler lacks the optimizer."""
    yield tracked
    if isinstance(tracked, LRScheduler):
        for part in getattr(tracked, "_schedulers", []):
            yield from _covered_by(part)
    elif isinstance(tracked, nn.Module):
        yield from tracked.state_dict(keep_vars=True).values()
    elif isinstance(tracked, Optimizer):
        yield from (value for state in tracked.state.values() for value in state.values())
    else:
        yield from (value for _, value, _ in reachable({"": tracked}))


class Untracked:
    """The present state of all that the script's variables lead to, except for what is tracked."""

    def __init__(self, variables: dict[str, Any], tracked: Iterable[Any], advice: str) -> None:
        covered = [value for root in tracked for value in _covered_by(root)]
        ids = {id(value) for value in covered}
        memory = {
            value.untyped_storage().data_ptr()
            for value in covered
            if isinstance(value, torch.Tensor) and _is_ordinary(value)
        }
        self._advice = advice
        self._holders: list[tuple[str, Any]] = []
        self._watched: list[tuple[str, Any, bool, Any]] = []
        for name, value, is_in_module in reachable(variables):
            attributes = getattr(value, "__dict__", {}) if _is_open(value) else {}
            if id(value) not in ids and any(isinstance(item, Optimizer) for item in attributes.values()):
                self._holders.append((name, value))
            if isinstance(value, torch.Tensor):
                has_state = _is_ordinary(value) and value.untyped_storage().data_ptr() not in memory
                is_weight = is_in_module or (value.requires_grad and value.is_leaf)
            else:
                is_weight = hasattr(type(value), "state_dict") and not isinstance(
                    value, nn.Module | DataLoader
                )
                has_state = is_weight or isinstance(value, GENERATORS)
            if has_state and id(value) not in ids and not isinstance(value, random.SystemRandom):
                if (
                    isinstance(value, Optimizer)
                    and _note_step not in value._optimizer_step_post_hooks.values()
                ):
                    value.register_step_post_hook(_note_step)
                self._watched.append((name, value, is_weight, _state_of(value, is_weight)))

    def replaceable(self, shapes: set[torch.Size]) -> dict[str, str]:
        """Returns by name what a script would replace, and so hide from check(): copies of weights with these
        shapes, as in a hand-written EMA, and the counters of whatever holds an optimizer."""
        copies = {
            name: summary(value)
            for name, value, *_ in self._watched
            if isinstance(value, torch.Tensor) and value.shape in shapes and not name.isidentifier()
        }
        return copies | {
            f"{name}.{key}": repr(item)
            for name, holder in self._holders
            for key, item in vars(holder).items()
            if isinstance(item, int | float)
        }

    def check(self) -> list[str]:
        """Raises an error for a change that spoils training, and returns warnings of those that may."""
        changed = [watched for watched in self._watched if _state_of(*watched[1:3]) != watched[3]]
        if lost := [f"{name} ({type(value).__name__})" for name, value, is_weight, _ in changed if is_weight]:
            more = f" and {len(lost) - 3} more" if len(lost) > 3 else ""
            raise RuntimeError(
                f"training changes {', '.join(lost[:3])}{more}, which would stay behind in this process; "
                f"{self._advice}"
            )
        generators = [generator_warning(name) for name, value, *_ in changed if isinstance(value, GENERATORS)]
        tensors = [name for name, value, *_ in changed if isinstance(value, torch.Tensor)]
        return generators + [
            f"training changes the tensor {name}, of which each process has its own; if it matters to later "
            f"batches, {self._advice}"
            for name in tensors[:1]
        ]


def generator_warning(name: str) -> str:
    return (
        f"{name} is a generator of the script's own, so every process repeats its draws; use the global "
        "generators of torch, numpy.random or random, which are seeded for each batch"
    )
