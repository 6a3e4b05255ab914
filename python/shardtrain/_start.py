"""Holds a script at `import shardtrain` until its worker has a task for it."""

import gc
import importlib
import os
import select
import sys

from ._checks import hash_sources


def await_greeting() -> None:
    """Every worker imports PyTorch while the trial runs, but only the trial's script may download or prepare
    data then."""
    if not os.environ.pop("SHARDTRAIN_AWAIT_GREETING", None):
        return
    sources = hash_sources()
    # The first optimizer imports this, which takes as long as PyTorch.
    importlib.import_module("torch._dynamo")
    gc.freeze()  # The collector would walk through these modules, which takes a second at the exit alone.
    select.select([0], [], [])
    # The run would take the code in memory for the edited files.
    if not sources.items() <= hash_sources().items():
        os.execv(sys.executable, sys.orig_argv)
