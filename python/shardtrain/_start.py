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
    importlib.import_module(
        "torch._dynamo"
    )  # The first optimizer imports it, which takes as long as PyTorch.
    gc.freeze()  # The collector would walk through these modules, which takes a second at the exit alone.
    select.select([0], [], [])
    if hash_sources() != sources:  # The run would take the code in memory for the edited files.
        os.execv(sys.executable, sys.orig_argv)
