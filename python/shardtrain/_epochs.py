"""Fits a worker's tasks into the script's loops. docs/architecture.md describes the protocol."""

import os
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import torch
from torch.utils._pytree import tree_map

from ._channel import Channel, Message
from ._checks import Checks, is_breaking
from ._loaders import Loader, batch_sizes
from ._seeds import mix, seed_generators
from ._state import Snapshot, State
from ._sums import Sums

_KINDS = ["train", "validate", "epoch_end", "finish"]  # An epoch's tasks come in this order.
_SECONDS_BETWEEN_REPORTS = 0.2


def on_device(batch: Any, device: torch.device) -> Any:
    if device.type == "cpu":
        return batch
    return tree_map(
        lambda part: part.to(device, non_blocking=True) if hasattr(part, "to") else part,
        batch,
        is_leaf=lambda part: hasattr(part, "to"),
    )


class EpochLoop:
    """The script passes once through its loops for each epoch in which this worker gets a task. A loop lasts
    for as long as the next task is of its kind."""

    def __init__(
        self,
        channel: Channel,
        state: State,
        checks: Checks,
        loaders: list[Loader],
        device: torch.device,
        settings: Message,
    ) -> None:
        self._channel, self._state, self._checks, self._loaders = channel, state, checks, loaders
        self._device, self._on_gpu = device, device.type == "cuda"
        self._seed: int = settings["train.seed"]
        self._multiple: int = settings["train.batch_multiple"] or 1
        self.is_main = False
        self._metrics: dict[str, Any] | None = {}  # They are None while validation is still running.
        self._trains_on_metrics = False
        self._thread = (os.getpid(), threading.get_ident())
        self.step = 0
        self._task: Message | None = None
        self._epoch = -1
        self._turn = len(loaders)  # This numbers the loader that the script is to loop over next.
        self._has_merged_state = False
        self._start: tuple[str, Snapshot | None] = ("", None)
        self._start_sums: dict[int, str] = {}
        self._has_finished = False
        self._sums: Sums | None = None
        self._batch_size = 0
        self._has_loss = False
        self._report_at = 0.0

    @property
    def metrics(self) -> dict[str, Any]:
        """A script that has gone ahead of validation waits here for a task that has the results."""
        is_in_loop = self._sums is not None
        self._trains_on_metrics |= is_in_loop and self._turn == 0
        while self._metrics is None:
            if self._thread != (os.getpid(), threading.get_ident()):
                raise RuntimeError("only the thread of the loop over run.epochs() may read run.metrics")
            returned = self._return_task()
            if is_in_loop or self._peek()["epoch"] < returned["epoch"] + (returned["kind"] == "epoch_end"):
                sys.stdout.flush()
                os._exit(0)  # The script could catch what _restart() raises, and go on without its task.
            self._show_metrics(self._peek())
        return self._metrics

    def record(self, metrics: dict[str, torch.Tensor | float]) -> None:
        if self._has_finished:
            warnings.warn(
                "run.record() changes nothing after the last epoch, not even run.metrics", stacklevel=3
            )
            return
        if self._sums is None:
            raise RuntimeError("run.record() belongs in an epoch's first loop over each of the run's loaders")
        self._has_loss |= "loss" in metrics
        for name, value in metrics.items():
            self._sums.add(name, value, self._batch_size)

    def epochs(self) -> Iterator[int]:
        while (task := self._peek())["kind"] != "finish":
            if task["kind"] == "trial":
                self._run_trial(task)
                continue
            self._begin_epoch(task)
            try:
                yield self._epoch
            except GeneratorExit:
                if is_breaking():
                    self._stop()
                raise
            self._end_epoch(stops=False)
        self._finish(task)

    def _peek(self) -> Message:
        while self._task is None:
            self._task = self._channel.receive("kind")
            if self._task["is_ahead"] and self._trains_on_metrics:
                self._return_task()
        return self._task

    def _return_task(self) -> Message:
        task, self._task = self._peek(), None
        self._channel.send({"needs_metrics": True})
        return task

    def _answer(self, **fields: Any) -> None:
        if output := self._peek()["output"]:
            self._state.capture().write(output)
        gpus = torch.cuda.device_count() if self._on_gpu else 0
        self._channel.send({"gpus": gpus, "warnings": sorted(self._checks.warnings), **fields})
        self._task = None

    def _restart(self) -> NoReturn:
        """Leaves a task that lies behind the script's loops, as after a repair, to a new process."""
        sys.exit(self._channel.close())

    def _load(self, task: Message) -> list[str]:
        is_merged = task["shards"] > 1 and task["kind"] in _KINDS[:3]
        return self._state.restore(Snapshot.read(task["weights"]), is_merged)

    def _show(self, task: Message, place: int) -> None:
        """Sets what the script's code outside the loaders' loops sees."""
        self._show_metrics(task)
        self.step = task["earlier_steps"]
        seed_generators(mix(mix(self._seed, self._epoch), place), self._on_gpu)

    def _show_metrics(self, task: Message) -> None:
        metrics = task["metrics"] or {}
        if 0 < self._turn < len(self._loaders):
            self._metrics = {name: value for name, value in metrics.items() if name.startswith("train_")}
        else:
            self._metrics = None if task["is_ahead"] else dict(metrics)

    def _run_trial(self, task: Message) -> None:
        if task["weights"] and (ignored := self._load(task)):
            self._checks.warnings.add(
                f"the script now starts with another {', '.join(ignored)}, but the stored run has changed "
                "that, and goes on from its own value"
            )
        elif not task["weights"] and task["start_weights"]:
            self._state.load_model(task["start_weights"])
        self._answer()

    def _begin_epoch(self, task: Message) -> None:
        """The code before the loops may change the state, so each worker runs it on the epoch's first
        state."""
        if task["epoch"] <= self._epoch:
            self._restart()
        self._epoch, self._turn, self._has_merged_state = task["epoch"], 0, False
        self.is_main = task["opens_epoch"]
        if task["opens_epoch"]:
            self._load(task)
            self._start = (task["weights"], None)
            self._start_sums = self._checks.sum_weights() if task["has_outer_step"] else {}
        self._show(task, 0)

    def batches(self, loader: Loader) -> Iterator[Any]:
        self._require_no_task()
        if loader not in self._loaders[self._turn : self._turn + 1]:
            yield from (on_device(batch, self._device) for batch in loader._whole())
            return
        if self._turn == 0:
            yield from self._train(loader)
        else:
            yield from self._validate(loader)
        self._turn += 1
        self._prepare_next_code(self._peek())

    def _next_task(self, kind: str) -> Message | None:
        task = self._peek()
        place, here = (
            (task["epoch"], _KINDS.index(task["kind"]) if task["kind"] in _KINDS else -1),
            (self._epoch, _KINDS.index(kind)),
        )
        if place < here or task["kind"] == "trial" or place == (self._epoch, _KINDS.index("finish")):
            self._restart()
        return task if place == here else None

    def _prepare_next_code(self, task: Message) -> None:
        """Every worker that goes on with this epoch runs the code between the loops, on the merged state, so
        validation and the commit both see that code's changes. What other workers change is discarded."""
        goes_on = task["epoch"] == self._epoch
        if not self._has_merged_state:
            self._has_merged_state = True
            if goes_on:
                self._load(task)
                self._checks.note_merged_state()
            else:  # The task's schedulers and the like have been through this code already.
                self._state.restore_modules(Snapshot.read(task["weights"]), is_merged=False)
        self._show(task, self._turn)
        self.is_main = goes_on and not task["is_ahead"]

    def _train(self, loader: Loader) -> Iterator[Any]:
        self._checks.watch()
        self._checks.check_loop()
        if self._start[0]:
            if self._start_sums and not self._start_sums.items() <= self._checks.sum_weights().items():
                raise RuntimeError(
                    "the code before the training loop changes trained parameters, which the outer step "
                    "would take for training and magnify; change them at the end of the epoch before"
                )
            self._start = (self._start[0], self._state.capture())
        if not self._next_task("train"):
            yield from self._stand_in(loader)  # The merged state is loaded next.
        while task := self._next_task("train"):
            started = time.monotonic()
            weights, snapshot = self._start
            if task["partial"]:
                self._state.restore(Snapshot.read(task["partial"]), is_merged=False)
            elif not task["opens_epoch"]:
                self._start, snapshot = ("", None), None
                self._load(task)
            elif snapshot is not None and task["weights"] == weights:
                self._state.restore(snapshot, is_merged=False)
            else:
                self._restart()
            self._show_metrics(task)
            with self._saving_on_sigterm():
                yield from self._run_task(task, loader, started)
        self._start = ("", None)

    def _validate(self, loader: Loader) -> Iterator[Any]:
        # What a worker happens to validate must show neither in its next task nor in the commit.
        undo = self._state.checkpoint()
        if not self._next_task("validate"):
            yield from self._stand_in(loader)
            undo()
        while task := self._next_task("validate"):
            yield from self._run_task(task, loader, time.monotonic())
            undo()

    def _stand_in(self, loader: Loader) -> Iterator[Any]:
        """Yields a batch that counts for nothing to a loop without tasks, because the code after the loop may
        print its last loss or divide by its count."""
        self._sums, self.is_main = Sums({}), False
        yield on_device(loader._any_batch(), self._device)
        self._sums = None

    def _run_task(self, task: Message, loader: Loader, started: float) -> Iterator[Any]:
        trains, checks, clock = task["kind"] == "train", self._checks, time.monotonic
        sizes, batches = batch_sizes(task["count"], loader.batch_size), loader._read(task)
        sums = self._sums = Sums(task["sums"])
        self.is_main, self._report_at = task["shard"] == 0, 0.0
        done, figures = 0, {"exchange": clock() - started, "data_wait": 0.0}
        for step, size in enumerate(sizes, task["first_step"]):
            asked = clock()
            batch = on_device(next(batches), self._device)
            figures["data_wait"] += clock() - asked
            self._batch_size, self._has_loss = size, False
            checks.stepped.clear()
            if trains:
                self.step = task["earlier_steps"] + step
            seed_generators(mix(task["seed"] + trains, step), self._on_gpu)
            yield batch
            if trains and not self._has_loss:
                raise RuntimeError(
                    "each training batch needs run.record(loss=...) before the next is fetched"
                )
            if checks.stepped and not trains:
                raise RuntimeError("an optimizer has stepped during validation, which no merge would keep")
            done += size
            if clock() >= self._report_at and done < task["count"]:
                is_between_steps = (step + 1) % self._multiple == 0 and not checks.pending_optimizers()
                if not self._report(done, is_between_steps or not trains, sums, figures):
                    self._channel.discard("read")
                    self._sums = self._task = None
                    return
        self._sums = None
        checks.check_untracked()
        if trains:
            checks.check_task_end(self.step + 1)
        groups = [group for optimizer in self._state.optimizers.values() for group in optimizer.param_groups]
        self._answer(
            sums=sums.totals(),
            lr=max((float(group.get("lr") or 0) for group in groups), default=0),
            **figures,
        )

    def _report(self, done: int, can_pause: bool, sums: Sums, figures: dict[str, float]) -> bool:
        """Reports progress, saves the task if the worker asks, and returns whether to go on with it."""
        self._channel.send({"samples_done": done, "can_pause": can_pause})
        reply = self._channel.receive("save")
        if reply["save"]:
            self._checks.check_untracked()
            self._state.capture().write(reply["save"])
            self._channel.send({"sums": sums.totals(), **figures})
        self._report_at = 0 if reply.get("ask_again") else time.monotonic() + _SECONDS_BETWEEN_REPORTS
        return "drop" not in reply

    @contextmanager
    def _saving_on_sigterm(self) -> Iterator[None]:
        """A scheduler signals every process of a job. The script then reports at once, for the worker
        to save it."""
        if self._channel.is_alone or threading.current_thread() is not threading.main_thread():
            yield
            return
        before = signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_report_at", 0.0))
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, before)

    def _require_no_task(self) -> None:
        if self._sums is not None:
            raise RuntimeError(
                "a loop over one of the run's loaders must reach its end before anything else; to make "
                "epochs shorter, use shardtrain.Run(steps_per_epoch=N)"
            )

    def _end_epoch(self, stops: bool) -> None:
        self._require_no_task()
        if self._turn < len(self._loaders):
            raise RuntimeError(
                "each epoch must loop over the training loader and then over any validation loader, before "
                "it ends or breaks"
            )
        for loader in self._loaders:
            loader._end_epoch()
        if self.is_main:
            self._checks.check_epoch_end(self.metrics)
        if self._peek()["epoch"] == self._epoch:
            self._answer(stops=stops)
        elif stops:
            self._restart()

    def _stop(self) -> None:
        """Ends the run after a `break`. Python would ignore an exception from here, and go on with the
        script."""
        try:
            self._end_epoch(stops=True)
            if self._peek()["kind"] != "finish":
                self._restart()
            return self._finish(self._peek())
        except SystemExit as request:
            status = request.code if isinstance(request.code, int) else 1
        except BaseException:
            traceback.print_exc()
            status = 1
        self._channel.close()
        sys.stdout.flush()
        os._exit(status)

    def _finish(self, task: Message) -> None:
        self._load(task)
        self._epoch, self.is_main, self._has_finished = task["epoch"], True, True
        self._show(task, 0)
        self._answer()
        if status := self._channel.close():
            sys.exit(status)
