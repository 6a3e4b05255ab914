"""Turns a state_dict into JSON and named tensors, so that nothing has to be unpickled."""

from collections import Counter, OrderedDict, deque
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

Tensors = dict[str, torch.Tensor]
_COLLECTIONS: dict[str, Any] = {"$tuple": tuple, "$set": set, "$bytes": bytes}
_MAPPINGS: dict[str, Any] = {"$counter": Counter, "$ordered": OrderedDict, "$dict": dict}


def encode(value: Any, path: str, tensors: Tensors) -> Any:
    """Returns JSON in which a key that begins with $ marks a type. Tensors go into `tensors`, under
    their path."""
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray):
        tensors[path] = torch.from_numpy(value.copy())
        return {"$array": path}
    if isinstance(value, torch.Tensor):
        tensors[path] = value
        return {"$tensor" if value.is_cpu else "$device_tensor": path}
    if isinstance(value, Mapping):
        # A function is code, which the script brings with it.
        items = {key: item for key, item in value.items() if not callable(item)}
        items = {key: encode(item, f"{path}/{key}", tensors) for key, item in items.items()}
        if type(value) is dict and all(isinstance(key, str) and key[:1] != "$" for key in items):
            return items
        tag = next((tag for tag, kind in _MAPPINGS.items() if isinstance(value, kind)), "$dict")
        return {tag: [[encode(key, path, tensors), item] for key, item in items.items()]}
    if isinstance(value, list | tuple | set | bytes | deque):
        ordered = sorted(value, key=repr) if isinstance(value, set) else value
        parts = [encode(item, f"{path}/{number}", tensors) for number, item in enumerate(ordered)]
        if isinstance(value, deque):
            return {"$deque": [parts, value.maxlen]}
        return next(({tag: parts} for tag, kind in _COLLECTIONS.items() if isinstance(value, kind)), parts)
    raise TypeError(
        f"{path.rpartition('@')[2]} is a {type(value).__name__}, which cannot be stored; "
        "tracked state may hold tensors, arrays, numbers, text and containers of those"
    )


def decode(value: Any, tensors: Tensors, device: torch.device) -> Any:
    if isinstance(value, list):
        return [decode(item, tensors, device) for item in value]
    if not isinstance(value, dict):
        return value
    tag, content = next(iter(value.items()), ("", ""))
    if tag == "$array":
        return tensors[content].numpy().copy()
    if tag in ("$tensor", "$device_tensor"):
        return tensors[content].to("cpu" if tag == "$tensor" else device, copy=True)
    if tag == "$deque":
        return deque(*decode(content, tensors, device))
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](decode(content, tensors, device))
    if tag in _MAPPINGS:
        return _MAPPINGS[tag](dict(decode(content, tensors, device)))
    return {key: decode(item, tensors, device) for key, item in value.items()}


def apply_edits(stored: Any, was: Any, now: Any, path: str, ignored: list[str]) -> Any:
    """Returns `stored` with the script's edits, from `was` to `now`, of the values that training has
    left alone."""
    if was == now:
        return stored
    if stored == was:
        return now
    if all(isinstance(value, dict) for value in (stored, was, now)):
        return stored | {
            key: apply_edits(stored[key], was[key], now[key], f"{path}.{key}", ignored)
            for key in stored
            if key in was and key in now
        }
    if all(isinstance(value, list) for value in (stored, was, now)) and len(was) == len(now) <= len(stored):
        return [
            apply_edits(*values, f"{path}[{number}]", ignored)
            for number, values in enumerate(zip(stored, was, now, strict=False))
        ] + stored[len(now) :]
    if "._" not in path:  # A scheduler's private values only repeat its optimizer's.
        ignored.append(path.lstrip("."))
    return stored
