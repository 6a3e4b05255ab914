"""The commands that pip puts on PATH. They are outside the package, because importing that loads PyTorch."""

import os
import signal
import sys
from functools import partial
from pathlib import Path


def become(name: str) -> None:
    # Python ignores these signals, and the program and its children would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = str(Path(__file__).parent / "shardtrain/bin" / name)
    os.execv(program, [program, *sys.argv[1:]])


orchestrate = partial(become, "orchestrate")
worker = partial(become, "shardtrain-worker")
averager = partial(become, "shardtrain-averager")
