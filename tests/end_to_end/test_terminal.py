"""What users see."""

import os
import pty
import re
import shlex
import subprocess
import termios

import pytest
from harness import BIN, PATIENCE, ROOT, images, run_program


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
    log = (project.folder / "work/logs/run.log").read_text()
    messages = re.split(r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z (\w+) +", log, flags=re.MULTILINE)[1:]
    levels, texts = messages[::2], messages[1::2]
    assert set(levels) == {"info", "debug"}
    assert "".join(text for level, text in zip(levels, texts, strict=True) if level == "info") == output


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


@pytest.mark.parametrize("command", ["submit", "status", "cancel", "report", "inspect", "schema", "-i x"])
def test_each_command_has_help_with_an_example(command):
    assert re.search(
        r"Example.*\n  orchestrate ", run_program("orchestrate", *command.split(), "--help").stdout
    )


@pytest.mark.parametrize("program", ["orchestrate", "shardtrain-worker"])
def test_quiet_and_verbose_change_what_is_printed_but_not_what_is_logged(project, program):
    done = project.run("--quiet", "--set", "train.seed=1 ", program=program)
    assert (done.stdout, done.stderr) == ("", "")
    first, _, *log = (project.folder / "work/logs/run.log").read_text().splitlines()
    assert shlex.split(first) == [
        "#",
        str(BIN / program),
        *project.arguments(["--quiet", "--set", "train.seed=1 "], "work"),
    ]
    assert any(" info    epoch 2/2" in line for line in log)
    assert "training of shard 0 in round 2" in project.run("--verbose", work="loud", program=program).stdout
    assert "training of shard" not in project.run(work="usual", program=program).stdout
    assert "found both" in project.run("--quiet", "--verbose", program=program, status=2).stderr


def test_a_workers_log_opens_with_its_command(project):
    project.run()
    logs = list((project.folder / "work/logs").glob("worker-*.log"))
    openings = {tuple(shlex.split(log.read_text().splitlines()[0])[:2]) for log in logs}
    assert openings == {("#", str(BIN / "shardtrain-worker"))}


def test_the_closing_summary(project):
    time, report, model, best = project.run("-e", 3).stdout.splitlines()[-4:]
    shares = re.fullmatch(r"time   [\d.]+ s: (.*)", time)[1]
    assert sum(
        map(int, re.findall(r"(\d+)% (?:compute|start-up|data wait|waiting)", shares))
    ) == pytest.approx(100, abs=3)
    assert (report, model) == ("report work/report.html", "model  work/model.safetensors (3 epochs)")
    lowest = min(project.metrics(), key=lambda line: line["valid_loss"])
    assert best.startswith(f"best   work/best.safetensors (epoch {lowest['epoch']}, valid loss ")


@pytest.mark.parametrize(
    ("variables", "has_colour"),
    [({}, True), ({"NO_COLOR": ""}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)],
)
def test_colour_is_for_terminals_that_want_it(variables, has_colour):
    screen, terminal = pty.openpty()
    subprocess.run([BIN / "orchestrate"], stderr=terminal, env={"TERM": "xterm", **variables})
    shown = os.read(screen, 4096).decode()
    os.close(terminal)
    os.close(screen)
    assert "expected a config" in shown
    assert ("\x1b[" in shown) == has_colour


@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("orchestrate rep", "report"),
        ("orchestrate --dry", "--dry-run"),
        ("orchestrate status --j", "--json"),
        ("orchestrate submit --launcher sl", "--launcher slurm"),
        ("orchestrate --launcher=ls", "--launcher=lsf"),
        ("orchestrate --set train.optimizer.nes\tt", "--set train.optimizer.nesterov=true"),
        ("orchestrate --set merge.mode=mpi_g", "--set merge.mode=mpi_gradients"),
        ("orchestrate -c tra", "-c train.h5"),
        ("shardtrain-worker --pred", "--predict"),
        ("shardtrain-averager --mom", "--momentum"),
    ],
)
def test_tab_completes_in_a_real_bash(project, typed, completed):
    keys = f"source {ROOT}/scripts/completion.bash\n{typed}\t\x01echo \nexit\n"  # \x01: to its start
    environment = {"PATH": f"{BIN}:/usr/bin:/bin", "HOME": str(project.folder), "INPUTRC": "/dev/null"}
    bash = ["bash", "--norc", "-i"]
    done = subprocess.run(
        bash,
        input=keys,
        capture_output=True,
        text=True,
        cwd=project.folder,
        env=environment,
        start_new_session=True,
    )
    assert done.stdout.endswith(f" {completed}\n")


@pytest.mark.parametrize(
    ("arguments", "warns"),
    [
        ("-s 8", True),
        ("-s 8 --set merge.every=40", True),
        ("-s 8 --set merge.every=15", False),
        ("-s 8 --set merge.warmup.every=15", False),
        ("-s 8 --set merge.warmup.every=40", True),
        ("-s 4", False),
    ],
)
def test_many_shards_that_merge_once_an_epoch_get_a_warning(project, arguments, warns):
    project.write("train.h5", images(2000))
    advice = "try --set merge.every=auto"
    assert (advice in project.run("--dry-run", *arguments.split()).stderr) == warns


@pytest.mark.parametrize("outer", [{"momentum": 0.9}, {"orthogonalize": False}], ids=str)
def test_nesterovs_step_gets_no_short_interval_without_a_warning(project, outer):
    project.write("train.h5", images(2000))
    done = project.set(merge={"every": "auto", "outer": outer}).run("--dry-run", "-s", 8)
    assert ("32 batches of 8; 2 merges an epoch" in done.stdout, done.stderr) == (True, "")
    assert "momentum is unstable" in project.run("--dry-run", "-s", 8, "--set", "merge.every=4").stderr


@pytest.mark.parametrize(
    ("shards", "epochs", "plan"),
    [
        (4, 10, "63 batches of 8; 1 merge an epoch"),
        (5, 10, "50 batches of 8; 5 merges an epoch"),
        (5, 40, "50 batches of 8; 3 merges an epoch"),
        (5, 250, "50 batches of 8; 1 merge an epoch"),
        (50, 1, "5 batches of 8; 5 merges an epoch"),
    ],
)
def test_the_automatic_interval_follows_the_shards_and_the_steps(project, shards, epochs, plan):
    project.write("train.h5", images(2000))
    done = project.set(merge={"every": "auto"}).run("--dry-run", "-s", shards, "-e", epochs)
    assert plan in done.stdout
    assert done.stderr == ""


def test_a_warm_up_merges_often_and_then_stops(project):
    said = project.set(merge={"warmup": {"every": 3}}).run("-s", 2).stdout
    assert re.findall(r"epoch (\d)/2  merge \d at batch (\d)/7", said) == [("1", "3"), ("1", "6"), ("1", "7")]
    assert project.last_round() == 4
