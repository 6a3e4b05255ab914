import contextlib
import os
import signal
from pathlib import Path

import torch
from harness import WITH_DROPOUT, wait_for


def children_of(parent):
    found = []
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (
                f"\nPPid:\t{parent}\n" in (path / "status").read_text()
                and b"--serve" in (path / "cmdline").read_bytes()
            ):
                found.append(int(path.name))
    return found


def test_killing_a_worker_and_then_the_run_changes_no_more_than_rounding(project):
    # The rate is low, so that so many merges do not magnify a GPU's rounding.
    project.set(
        model={"layers": WITH_DROPOUT},
        train={"shards": 2, "epochs": 30, "optimizer": {"name": "sgd", "lr": 1e-3, "momentum": 0.5}},
        merge={"every": 1},
        launch={"at_once": 1},
    ).run(work="undisturbed")

    run = project.start()
    wait_for(lambda: project.last_round() >= 5 or run.poll() is not None, "five rounds")
    (worker,) = children_of(run.pid)
    os.kill(worker, signal.SIGKILL)
    killed_at = project.last_round()
    wait_for(lambda: project.last_round() >= killed_at + 5 or run.poll() is not None, "its replacement")
    run.kill()
    assert run.wait() == -signal.SIGKILL, run.stderr.read()
    assert len(project.metrics()) < 30

    project.run()
    assert len(project.metrics()) == 30
    torch.testing.assert_close(project.weights(), project.weights("undisturbed"), atol=1e-4, rtol=0)
