"""Trains an ordinary PyTorch script in shards. docs/scripts.md is the manual.

`Run` is for new scripts. `tasks` speaks protocol 1, which docs/workers.md describes.
"""

from ._loaders import Loader
from ._run import Run
from ._start import await_greeting
from ._tasks import PROTOCOL, STATE_PREFIX, Task, tasks

__all__ = ["PROTOCOL", "STATE_PREFIX", "Loader", "Run", "Task", "tasks"]

await_greeting()
