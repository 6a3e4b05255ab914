"""What run.track() has been given, as the tensors and metadata of a weights file.

TENSOR                          the model
shardtrain/NAME/TENSOR          each further module or parameter
optimizer/NAME/PARAMETER/KIND   an optimizer's state for a parameter
optimizer/@NAME/PATH            any other tensor, to which the JSON in the metadata refers
"""

import json
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from ._encoding import Tensors, apply_edits, decode, encode
from ._spectral import refresh_spectral_norms, spectral_norms

_NUMBER_TYPES: dict[type, torch.dtype] = {int: torch.int64, float: torch.float64, bool: torch.bool}


@dataclass
class Snapshot:
    tensors: Tensors
    metadata: dict[str, str]

    @classmethod
    def read(cls, path: str) -> "Snapshot":
        with safe_open(path, "pt") as file:  # type: ignore[no-untyped-call]
            return cls(load_file(path), file.metadata() or {})

    def write(self, path: str) -> None:
        save_file(self.tensors, path, self.metadata)


def _accessors(name: str, value: Any) -> tuple[Callable[[], Any], Callable[[Any], Any]]:
    """Returns the functions that get and set the state of anything but a module or an optimizer."""
    if hasattr(value, "state_dict") and hasattr(value, "load_state_dict"):
        return value.state_dict, value.load_state_dict
    if isinstance(value, torch.Generator | np.random.RandomState):
        return value.get_state, value.set_state
    if isinstance(value, np.random.Generator):
        return lambda: value.bit_generator.state, lambda state: setattr(value.bit_generator, "state", state)
    if isinstance(value, random.Random):
        return value.getstate, value.setstate
    if isinstance(value, dict | SimpleNamespace):
        items = value if isinstance(value, dict) else vars(value)

        def replace(state: dict[Any, Any]) -> None:
            for key in [key for key in items if key not in state and not callable(items[key])]:
                del items[key]
            items.update(state)

        if any(callable(item) or isinstance(item, nn.Parameter) for item in items.values()):
            raise TypeError(f"{name} holds a module, a parameter or a function; track modules one by one")
        return lambda: items, replace
    raise TypeError(
        f"cannot track {name}, a {type(value).__name__}; expected a module, an optimizer, a tensor, a "
        "generator, a dict, or anything with state_dict() and load_state_dict()"
    )


def _plain_name(name: str) -> str:
    """Removes what torch.compile adds to a name, so that the model loads without it."""
    return name.replace("_orig_mod.", "")


class State:
    def __init__(self, objects: dict[str, Any], device: torch.device) -> None:
        self.objects = objects
        self._device = device
        self.optimizers = {name: value for name, value in objects.items() if isinstance(value, Optimizer)}
        holders = {
            name: value for name, value in objects.items() if isinstance(value, nn.Module | torch.Tensor)
        }
        self._others = {
            name: _accessors(name, value)
            for name, value in objects.items()
            if name not in holders and name not in self.optimizers
        }
        if not holders:
            raise RuntimeError("nothing is tracked; call run.track(model=model, optimizer=optimizer) first")
        self._modules: dict[str, nn.Module] = {}  # The key is the prefix of the module's tensors.
        for name, value in holders.items():
            is_model = name == ("model" if "model" in holders else next(iter(holders)))
            if name == "best" and not is_model:
                raise ValueError("best.safetensors is the best epoch's model; track this one by another name")
            module = value
            if isinstance(value, torch.Tensor):
                module = nn.Module()
                (module._parameters if isinstance(value, nn.Parameter) else module._buffers)[name] = value  # type: ignore[assignment]
            self._modules["" if is_model else f"shardtrain/{name}/"] = module  # type: ignore[assignment]
        self._initial: dict[str, Any] = {}

    def module_state(self) -> dict[str, Any]:
        """Returns the modules' own tensors, and any extra state, by their names in the file."""
        return {
            prefix + _plain_name(key): value
            for prefix, module in self._modules.items()
            for key, value in module.state_dict(keep_vars=True).items()
        }

    def _named_tensors(self) -> Tensors:
        return {name: value for name, value in self.module_state().items() if isinstance(value, torch.Tensor)}

    def checkpoint(self) -> Callable[[], None]:
        """Returns a function that puts back all but the parameters and the optimizers, which
        validation leaves alone."""
        buffers = [
            (buffer, buffer.clone()) for module in self._modules.values() for buffer in module.buffers()
        ]
        tensors: Tensors = {}
        others = {name: encode(get(), f"@{name}", tensors) for name, (get, _) in self._others.items()}
        tensors = {name: tensor.detach().clone() for name, tensor in tensors.items()}

        def undo() -> None:
            with torch.inference_mode(False), torch.no_grad():
                for buffer, copy in buffers:
                    buffer.copy_(copy)
                for name, (_, replace) in self._others.items():
                    replace(decode(others[name], tensors, self._device))

        return undo

    def trained(self) -> Iterator[torch.Tensor]:
        for optimizer in self.optimizers.values():
            for group in optimizer.param_groups:
                yield from group["params"]

    def _plain_state(self, names: dict[int, str], tensors: Tensors) -> dict[str, Any]:
        """Returns the JSON of all but the modules and the optimizers' state for each parameter."""
        state = {name: get() for name, (get, _) in self._others.items()}
        for name, optimizer in self.optimizers.items():
            state[name] = [
                group | {"params": [names[id(parameter)] for parameter in group["params"]]}
                for group in optimizer.param_groups
            ]
        return {name: encode(value, f"optimizer/@{name}", tensors) for name, value in state.items()}

    def note_settings(self) -> None:
        """Keeps the optimizers' and schedulers' settings as the script has made them, before any are
        loaded."""
        names = {id(tensor): name for name, tensor in reversed(self._named_tensors().items())}
        self._initial = {
            name: value
            for name, value in self._plain_state(names, {}).items()
            if isinstance(self.objects[name], Optimizer | LRScheduler)
        }

    def capture(self) -> Snapshot:
        module_state = self.module_state()
        own = {name: value for name, value in module_state.items() if isinstance(value, torch.Tensor)}
        names = {id(tensor): name for name, tensor in reversed(own.items())}
        tensors = dict(own)
        state = {
            "initial": self._initial,
            "objects": self._plain_state(names, tensors),
            "extra": encode(
                {key: module_state[key] for key in module_state if key not in own}, "optimizer/@", tensors
            ),
            "frozen": [
                name
                for name, tensor in own.items()
                if isinstance(tensor, nn.Parameter) and not tensor.requires_grad
            ],
            # An optimizer moves a parameter whose gradient is zero, but not one that has none.
            "with_gradient": sorted(
                {names[id(p)] for p in self.trained() if p.grad is not None and not p.grad.is_sparse}
            ),
        }
        vectors = {
            id(v) for module in self._modules.values() for _, *pair in spectral_norms(module) for v in pair
        }
        unmerged = [
            name
            for name, tensor in tensors.items()
            if id(tensor) in vectors or not (tensor.is_floating_point() or tensor.is_complex())
        ]
        for name, optimizer in self.optimizers.items():
            tensors |= _optimizer_tensors(name, optimizer, names)
        trained = {id(parameter) for parameter in self.trained() if parameter.requires_grad}
        metadata = {
            "shardtrain.buffers": [name for name, tensor in own.items() if id(tensor) not in trained],
            "shardtrain.unmerged": unmerged,
            "shardtrain.state": state,
        }
        return Snapshot(
            {name: copy_for_file(name, tensor) for name, tensor in tensors.items()},
            {"format": "pt"} | {key: json.dumps(value) for key, value in metadata.items()},
        )

    def load_model(self, path: str) -> None:
        """Loads `model.weights`."""
        model, tensors = self._modules[""], load_file(path)
        keys = {_plain_name(key): key for key in model.state_dict()}
        is_of_model = [name for name in tensors if not name.startswith(("optimizer/", "shardtrain/"))]
        model.load_state_dict({keys.get(name, name): tensors[name] for name in is_of_model})

    def restore_modules(self, snapshot: Snapshot, is_merged: bool) -> None:
        extra = json.loads(snapshot.metadata["shardtrain.state"])["extra"]
        stored = snapshot.tensors | decode(extra, snapshot.tensors, self._device)
        expected = self.module_state().keys()
        if differing := sorted(expected ^ {name for name in stored if not name.startswith("optimizer/")}):
            owner = "script" if differing[0] in expected else "stored run"
            raise RuntimeError(f"only the {owner} has the tensor {differing[0]}; start anew with --fresh")
        for prefix, module in self._modules.items():
            state = module.state_dict()  # This has the metadata that load_state_dict looks for.
            for key in state:
                state[key] = stored[prefix + _plain_name(key)]
            module.load_state_dict(state)
            if is_merged:
                refresh_spectral_norms(module)

    def restore(self, snapshot: Snapshot, is_merged: bool) -> list[str]:
        """Returns the settings that the script has edited in vain, because training has changed them."""
        state, ignored = json.loads(snapshot.metadata["shardtrain.state"]), list[str]()
        objects = apply_edits(state["objects"], state["initial"], self._initial, "", ignored)
        if differing := sorted(objects.keys() ^ (self._others.keys() | self.optimizers.keys())):
            owner = "stored run" if differing[0] in objects else "script"
            raise RuntimeError(f"only the {owner} tracks {differing[0]}; start anew with --fresh")
        self.restore_modules(snapshot, is_merged)
        own, frozen, with_gradient = self._named_tensors(), set(state["frozen"]), set(state["with_gradient"])
        for name, tensor in own.items():
            if isinstance(tensor, nn.Parameter):
                tensor.requires_grad_(name not in frozen)
            if tensor.grad is not None:
                tensor.grad = None
        for name in with_gradient:
            own[name].grad = torch.zeros_like(own[name])
        objects = decode(objects, snapshot.tensors, self._device)
        for name, optimizer in self.optimizers.items():
            _restore_optimizer(name, optimizer, objects[name], snapshot.tensors, own)
        for name, (_, replace) in self._others.items():
            replace(objects[name])
        return ignored


def copy_for_file(name: str, tensor: torch.Tensor) -> torch.Tensor:
    if nn.parameter.is_lazy(tensor):
        raise RuntimeError(f"{name} is lazy, and has no shape yet; run a batch through the model first")
    if tensor.is_complex() and tensor.dtype != torch.complex64:
        raise TypeError(f"{name} is {tensor.dtype}, but safetensors stores complex numbers only as complex64")
    return tensor.detach().to_dense().to("cpu", copy=True).resolve_conj().contiguous()


def _optimizer_tensors(name: str, optimizer: Optimizer, names: dict[int, str]) -> Tensors:
    """Names the state by parameter, so that it merges even if some shards have none for a parameter."""
    tensors = {}
    for parameter, state in optimizer.state.items():
        for kind, value in state.items():
            path = f"optimizer/{name}/{names[id(parameter)]}/{kind}"
            if isinstance(value, torch.Tensor):
                tensors[path] = value
            elif type(value) in _NUMBER_TYPES:
                tensors[path + "#"] = torch.tensor(value, dtype=_NUMBER_TYPES[type(value)])
            elif value is not None:
                raise TypeError(f"{name} keeps {kind} as a {type(value).__name__}, which cannot be averaged")
    return tensors


def _restore_optimizer(
    name: str, optimizer: Optimizer, groups: list[dict[str, Any]], stored: Tensors, own: Tensors
) -> None:
    """Reuses the groups and the state's tensors, because a compiled step or a scheduler may refer to them."""
    del optimizer.param_groups[len(groups) :]
    optimizer.param_groups.extend({} for _ in groups[len(optimizer.param_groups) :])
    group_of: dict[str, dict[str, Any]] = {}
    for group, values in zip(optimizer.param_groups, groups, strict=True):
        group.update(values, params=[own[key] for key in values["params"]])
        group_of |= dict.fromkeys(values["params"], group)

    before = dict(optimizer.state)
    optimizer.state.clear()
    for path, tensor in stored.items():
        if not path.startswith(f"optimizer/{name}/"):
            continue
        key, _, kind = path.removeprefix(f"optimizer/{name}/").rpartition("/")
        parameter, group = own[key], group_of[key]
        if kind.endswith("#"):
            optimizer.state[parameter][kind[:-1]] = tensor.item()
            continue
        place = before.get(parameter, {}).get(kind)
        if place is None or place.shape != tensor.shape or place.is_sparse:
            if kind == "step" and not (group.get("capturable") or group.get("fused")):
                place = torch.empty_like(tensor)
            elif tensor.shape == parameter.shape:  # A fused optimizer needs the parameter's strides.
                place = torch.empty_like(parameter, dtype=tensor.dtype)
            else:
                place = torch.empty_like(tensor, device=parameter.device)
        optimizer.state[parameter][kind] = place.copy_(tensor)
