"""The checks that keep a script from training wrongly without a word."""

import dis
import hashlib
import linecache
import math
import re
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from ._state import State
from ._untracked import (
    GENERATORS,
    Untracked,
    generator_warning,
    reachable,
    script_frame,
    summary,
    variables_of,
)


def hash_sources() -> dict[str, str]:
    """Hashes the script, and the modules that it has imported from its folder."""
    script = getattr(sys.modules["__main__"], "__file__", None)
    if script is None:
        return {}
    folder, hashes = str(Path(script).absolute().parent) + "/", {}
    for module in list(sys.modules.values()):
        name = getattr(module, "__dict__", {}).get("__file__")
        path = Path(name).absolute() if isinstance(name, str) and name.endswith(".py") else None
        if path is None or not str(path).startswith(folder):
            continue
        is_installed = path.is_relative_to(sys.prefix) or path.parent == Path(__file__).parent
        if (name == script or not is_installed) and path.is_file():
            hashes[str(path.relative_to(folder))] = (
                "hash " + hashlib.sha256(path.read_bytes()).hexdigest()[:12]
            )
    return hashes


def is_breaking() -> bool:
    """Returns whether the script is dropping an iterator by `break` or `return`. An exception drops it too,
    but then the frame stands at the instruction that raised."""
    frame = script_frame()
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] in ("POP_TOP", "POP_ITER")


def _gradient_size(optimizer: Optimizer) -> float:
    gradients = (parameter.grad for group in optimizer.param_groups for parameter in group["params"])
    return sum(
        float(gradient.abs().sum(dtype=torch.float32)) for gradient in gradients if gradient is not None
    )


def _floats(value: Any) -> set[float]:
    if isinstance(value, dict | SimpleNamespace):
        value = list((value if isinstance(value, dict) else vars(value)).values())
    if isinstance(value, list | tuple):
        return {number for item in value for number in _floats(item)}
    return {abs(value)} if isinstance(value, float) and math.isfinite(value) else set()


class Checks:
    def __init__(self, state: State, datasets: dict[str, Any]) -> None:
        self._state = state
        self._frame = script_frame()
        self._plateaus: dict[str, float] = {}
        self._merged_floats: set[float] = set()
        self._untracked: Untracked | None = None
        self._own_generators = {
            name: value for name, value, _ in reachable(datasets) if isinstance(value, GENERATORS)
        }
        self.warnings = {generator_warning(name) for name in self._own_generators}
        self.stepped: set[Optimizer] = set()  # These optimizers have stepped in the current batch.
        for optimizer in state.optimizers.values():
            optimizer.register_step_post_hook(self._note_step)
        self._carried = self._plain_values(self.watch())

    def _note_step(self, optimizer: Optimizer, *_: Any) -> None:
        self.stepped.add(optimizer)

    def _plain_values(self, untracked: Untracked) -> dict[str, str]:
        shapes = {parameter.shape for parameter in self._state.trained() if parameter.dim() > 1}
        variables = variables_of(self._frame).items()
        numbers = {name: repr(value) for name, value in variables if isinstance(value, int | float)}
        return numbers | untracked.replaceable(shapes)

    def sum_weights(self) -> dict[int, str]:
        return {id(parameter): summary(parameter) for parameter in self._state.trained()}

    def watch(self) -> Untracked:
        """Checks what has been watched so far, and looks for objects that the script has made since."""
        self.check_untracked()
        variables = variables_of(script_frame()) | variables_of(self._frame) | self._state.objects
        saved = {id(value) for value in self._state.module_state().values()}
        for parameter in self._state.trained():
            if id(parameter) not in saved:
                name = next(
                    (name for name, value, _ in reachable(variables) if value is parameter), "a parameter"
                )
                raise RuntimeError(f"an optimizer trains {name}, which is not tracked; add it to run.track()")
        tracked = [*self._state.objects.values(), *self._own_generators.values()]
        self._untracked = Untracked(variables, tracked, "add it to run.track()")
        return self._untracked

    def check_untracked(self) -> None:
        if self._untracked is not None:
            self.warnings.update(self._untracked.check())

    def check_loop(self) -> None:
        frame = script_frame()
        line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
        if "zip(" in line:
            self.warnings.add(
                "zip() pairs the run's batches with others that depend on which worker gets a task; join "
                "the data sets in one loader"
            )
        if "enumerate(" in line:
            self.warnings.add(
                "enumerate() counts the batches of whichever tasks a worker gets; if the count sets a "
                "learning rate or anything else that training depends on, use run.step"
            )

    def pending_optimizers(self) -> list[str]:
        """Names the optimizers for whose later step the last batch may have left gradients. A GradScaler
        skips the step of gradients that are not finite, which are therefore not pending."""
        return [
            name
            for name, optimizer in self._state.optimizers.items()
            if optimizer not in self.stepped and 0 < _gradient_size(optimizer) < math.inf
        ]

    def check_task_end(self, batch: int) -> None:
        if not (pending := self.pending_optimizers()):
            return
        advice = (
            "To accumulate N batches, use shardtrain.Run(accumulate=N), and step when (run.step + 1) % N == 0"
        )
        if not self.stepped:
            raise RuntimeError(
                f"gradients are left over after batch {batch}, where the shards merge. {advice}"
            )
        # Another optimizer's backward pass may have left them, as in a GAN.
        self.warnings.add(f"{pending[0]} has gradients where the shards merge, which are dropped. {advice}")

    def _plateau_schedulers(self) -> dict[str, ReduceLROnPlateau]:
        return {
            name: value for name, value in self._state.objects.items() if isinstance(value, ReduceLROnPlateau)
        }

    def note_merged_state(self) -> None:
        self._plateaus = {name: scheduler.best for name, scheduler in self._plateau_schedulers().items()}
        self._merged_floats = _floats(self._state.objects)

    def check_epoch_end(self, metrics: dict[str, Any]) -> None:
        self._check_carried_values(self._plain_values(self.watch()))
        known = [abs(float(value)) for value in metrics.values() if value is not None]
        for name, scheduler in self._plateau_schedulers().items():
            if scheduler.best != self._plateaus[name] and abs(scheduler.best) not in known:
                raise RuntimeError(
                    f"{name} was stepped with {scheduler.best}, which is not in run.metrics. The script's "
                    "own sums cover only this worker's batches, so use run.record(), and add any derived "
                    "value to run.metrics"
                )
        for name, value in self._state.objects.items():
            if _floats(value) - self._merged_floats - set(known):
                self.warnings.add(
                    f"{name} has got a number that is not in run.metrics; if it comes from the script's own "
                    "sum, it covers only one worker's batches, so use run.record()"
                )

    def _check_carried_values(self, now: dict[str, str]) -> None:
        line = linecache.getline(self._frame.f_code.co_filename, self._frame.f_lineno)
        changed = [name for name in now if now[name] != self._carried.get(name, now[name])]
        for name in {re.split(r"[.\[]", name)[0]: name for name in reversed(changed)}.values():
            if not line.lstrip().startswith(f"for {name} "):
                self.warnings.add(
                    f"{name} changes from epoch to epoch, but each process has its own, and a resume forgets "
                    "it; keep it in a dict that is given to run.track(), and take losses from run.metrics"
                )
        # A number that is first set within an epoch is not carried into it, but a copy of the weights may be.
        self._carried = {
            name: value for name, value in now.items() if not name.isidentifier()
        } | self._carried
