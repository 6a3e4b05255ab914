"""The checks that keep a script from training wrongly without a word."""

import dis
import hashlib
import linecache
import sys
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch.optim.lr_scheduler import ReduceLROnPlateau

from ._state import State
from ._untracked import GENERATORS, Untracked, generator_warning, reachable, script_frame, variables_of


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


def _numbers(frame: FrameType) -> dict[str, str]:
    return {
        name: repr(value) for name, value in variables_of(frame).items() if isinstance(value, int | float)
    }


class Checks:
    def __init__(self, state: State, datasets: dict[str, Any]) -> None:
        self._state = state
        self._frame = script_frame()
        self._numbers = _numbers(self._frame)
        self._plateaus: dict[str, float] = {}
        self._untracked: Untracked | None = None
        self._own_generators = {
            name: value for name, value, _ in reachable(datasets) if isinstance(value, GENERATORS)
        }
        self.warnings = {generator_warning(name) for name in self._own_generators}
        self.has_stepped = False
        for optimizer in state.optimizers.values():
            optimizer.register_step_post_hook(self._note_step)
        self.watch()

    def _note_step(self, *_: Any) -> None:
        self.has_stepped = True

    def watch(self) -> None:
        """Checks what has been watched so far, and looks for objects that the script has made since."""
        self.check_untracked()
        variables = variables_of(self._frame) | self._state.objects
        saved = {id(value) for value in self._state.module_state().values()}
        for parameter in self._state.trained():
            if id(parameter) not in saved:
                name = next(
                    (name for name, value, _ in reachable(variables) if value is parameter), "a parameter"
                )
                raise RuntimeError(f"an optimizer trains {name}, which is not tracked; add it to run.track()")
        tracked = [*self._state.objects.values(), *self._own_generators.values()]
        self._untracked = Untracked(variables, tracked, "add it to run.track()")

    def check_untracked(self) -> None:
        if self._untracked is not None:
            self.warnings.update(self._untracked.check())

    def check_loop(self) -> None:
        frame = script_frame()
        if "enumerate(" in linecache.getline(frame.f_code.co_filename, frame.f_lineno):
            self.warnings.add(
                "enumerate() counts the batches of whichever tasks a worker gets; if the count sets a "
                "learning rate or anything else that training depends on, use run.step"
            )

    def has_pending_gradients(self) -> bool:
        """Returns whether the last batch has left gradients for a later step. A GradScaler skips the step of
        gradients that are not finite, which are therefore not pending."""
        if self.has_stepped:
            return False
        sizes = [p.grad.abs().sum(dtype=torch.float32) for p in self._state.trained() if p.grad is not None]
        return 0 < sum(map(float, sizes)) < float("inf")

    def _plateau_schedulers(self) -> dict[str, ReduceLROnPlateau]:
        return {
            name: value for name, value in self._state.objects.items() if isinstance(value, ReduceLROnPlateau)
        }

    def note_merged_state(self) -> None:
        self._plateaus = {name: scheduler.best for name, scheduler in self._plateau_schedulers().items()}

    def check_epoch_end(self, metrics: dict[str, Any]) -> None:
        self.watch()
        known = [abs(float(value)) for value in metrics.values() if value is not None]
        for name, scheduler in self._plateau_schedulers().items():
            if scheduler.best != self._plateaus[name] and abs(scheduler.best) not in known:
                raise RuntimeError(
                    f"{name} was stepped with {scheduler.best}, which is not in run.metrics. The script's "
                    "own sums cover only this worker's batches, so use run.record(), and add any derived "
                    "value to run.metrics"
                )
        line = linecache.getline(self._frame.f_code.co_filename, self._frame.f_lineno)
        now = _numbers(self._frame)
        for name in self._numbers.keys() & now.keys():
            if now[name] != self._numbers[name] and not line.lstrip().startswith(f"for {name} "):
                self.warnings.add(
                    f"{name} changes from epoch to epoch, but each process has its own, and a resume forgets "
                    "it; keep it in a dict that is given to run.track()"
                )
