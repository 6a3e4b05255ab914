"""What users see."""

import os
import pty
import re
import termios

import pytest
from harness import PATIENCE, images, run_program


def test_a_log_gets_plain_lines_with_the_loss_of_each_merge(project):
    output = project.set(merge={"every": 5}).run("-s", 2).stdout
    assert "\x1b" not in output
    merges = re.findall(r"^epoch (\d)/2  merge (\d) at batch (\d)/7  loss ([\d.]+)$", output, re.MULTILINE)
    assert [merge[:3] for merge in merges] == [
        ("1", "1", "5"),
        ("1", "2", "7"),
        ("2", "3", "5"),
        ("2", "4", "7"),
    ]
    mean_loss = (80 * float(merges[0][3]) + 23 * float(merges[1][3])) / 103
    assert mean_loss == pytest.approx(project.metrics()[0]["train_loss"], abs=1e-3)
    log = (project.folder / "work/logs/run.log").read_text().splitlines()
    assert [line for line in log if not line.startswith(("#", "worker"))] == output.splitlines()


def test_a_terminal_gets_a_bar_that_fits_it(project):
    project.write("train.h5", images(4000))
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 90))
    orchestrator = project.start("-e", 100_000, stdout=terminal, env=os.environ | {"TERM": "xterm"})
    os.close(terminal)

    bar = re.compile(
        r"\r(epoch \d+/100000 \[[#-]+\] +\d+%  [\d,]+ samples/s  [^\r]+ left  loss [^\r]+)\x1b\[K"
    )
    shown = ""
    while not (drawn := bar.search(shown)):
        shown += os.read(screen, 4096).decode()
        assert len(shown) < 100_000, shown[-1000:]
    orchestrator.terminate()
    os.close(screen)
    assert len(drawn[1]) < 90
    assert orchestrator.wait(PATIENCE) == 143


@pytest.mark.parametrize("program", ["orchestrate", "shardtrain-worker", "shardtrain-averager"])
def test_help_and_version_need_no_environment(program):
    assert "Example" in run_program(program, "--help", env={}).stdout
    assert re.fullmatch(r"shardtrain \d+\.\d+\.\d+\n", run_program(program, "--version", env={}).stdout)
