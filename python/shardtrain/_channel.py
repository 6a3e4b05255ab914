"""The connection between a script and its shardtrain-worker."""

import atexit
import contextlib
import io
import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from typing import Any

Message = dict[str, Any]


def _find_worker() -> str:
    folders = [Path(__file__).with_name("bin"), Path(sys.executable).parent, os.environ.get("PATH", "")]
    found = os.environ.get("SHARDTRAIN_PROGRAM") or shutil.which(
        "shardtrain-worker", path=os.pathsep.join(map(str, folders))
    )
    if found is None:
        raise FileNotFoundError("shardtrain-worker is not on PATH; add the folder of shardtrain's programs")
    return found


class Channel:
    """Under orchestrate, a worker has started the script. Otherwise the script starts a worker."""

    _has_taken_streams = False

    def __init__(self, flags: dict[str, str]) -> None:
        self._worker: subprocess.Popen[bytes] | None = None
        self._unclaimed: list[Message] = []
        if "SHARDTRAIN_WORKER" in os.environ:
            if Channel._has_taken_streams:
                raise RuntimeError("a script can make only one Run; give each fold or trial its own command")
            Channel._has_taken_streams = True
            self._input, self._output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
            with Path(os.devnull).open() as nothing:
                os.dup2(nothing.fileno(), 0)
            if isinstance(sys.stdout, io.TextIOWrapper):
                sys.stdout.reconfigure(line_buffering=True)
        else:
            self._start_worker(flags)

    def _start_worker(self, flags: dict[str, str]) -> None:
        options = shlex.split(os.environ.get("SHARDTRAIN_OPTIONS", ""))
        for short, long in (("-w", "--work-dir"), ("-c", "--config")):
            is_overridden = any(option.startswith((short, long, "--task")) for option in options)
            if long in flags and not is_overridden:
                options += [long, flags[long]]
        script = [] if "--task" in options else ["--", sys.executable, *sys.argv]
        self._socket, theirs = socket.socketpair()
        sys.stdout.flush()
        with theirs:
            # In a session of its own, the worker does not get the Ctrl-C that enters a debugger.
            self._worker = subprocess.Popen(
                [_find_worker(), *options, *script],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"SHARDTRAIN_SCRIPT_SOCKET": str(theirs.fileno())},
                start_new_session=True,
            )
        self._input = os.fdopen(self._socket.fileno(), "rb", closefd=False)
        self._output = os.fdopen(self._socket.fileno(), "wb", closefd=False)
        # A DataLoader's processes must not keep the connection of a killed script alive.
        os.register_at_fork(after_in_child=self._socket.close)
        atexit.register(self.close)

    @property
    def is_alone(self) -> bool:
        return self._worker is not None

    def send(self, message: Message) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        try:
            self._output.write(f"@shardtrain {json.dumps(message, allow_nan=False)}\n".encode())
            self._output.flush()
        except ConnectionError:
            sys.exit(self.close())

    def receive(self, key: str) -> Message:
        """Returns the next message that has the key. Ends the script if the worker has no more to say."""
        while not (found := next((message for message in self._unclaimed if key in message), None)):
            line = b""
            with contextlib.suppress(ConnectionError):
                line = self._input.readline()
            if not line.endswith(b"\n"):
                sys.exit(self.close())
            self._unclaimed.append(json.loads(line))
            if "protocol" in self._unclaimed[-1]:
                raise RuntimeError(
                    "shardtrain.Run needs to be started as in `orchestrate -- python train.py`"
                )
        self._unclaimed.remove(found)
        return found

    def discard(self, key: str) -> None:
        self._unclaimed = [message for message in self._unclaimed if key not in message]

    def close(self) -> int:
        """Waits for a worker that the script has started, and returns its exit status."""
        if self._worker is None:
            return 0
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
        return self._worker.wait()
