"""A PyTorch script as its own process: alone, under orchestrate, and under faults."""

import json
import os
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from harness import BIN, PATIENCE, ROOT, Project, require, run_program, wait_for

RICH = Path(__file__).with_name("rich_script.py")
PLAN = ["-s", "3", "--set", "merge.every=5", "--set", "launch.threads=1", "--set", "launch.device=cpu"]
SMALL = """\
import shardtrain, torch
run = shardtrain.Run()
x = torch.randn(64, 4)
loader = run.shard(torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x), 8))
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
run.track(model=model, optimizer=optimizer)
for epoch in run.epochs(3):
    for (x,) in loader:
        loss = model(x).square().mean()
        optimizer.zero_grad(); loss.backward(); optimizer.step()
        run.record(loss=loss)
        pass  # batch
    pass  # epoch
print("after", run.step, run.is_main)
"""


def variables(base=os.environ, **more):
    return base | {"PYTHONPATH": str(ROOT / "python"), "PATH": f"{base['PATH']}:{BIN}"} | more


def orchestrate(project, script, *flags, arguments=(), **options):
    command = [*flags, "--", sys.executable, script, *arguments]
    return run_program("orchestrate", *command, cwd=project.folder, env=variables(), **options)


def alone(project, script, *arguments, flags=(), status=0):
    done = subprocess.run(
        [sys.executable, script, *map(str, arguments)],
        cwd=project.folder,
        env=variables(SHARDTRAIN_OPTIONS=" ".join(flags)),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def small(project, batch="pass", epoch="pass"):
    (project.folder / "train.py").write_text(
        SMALL.replace("pass  # batch", batch).replace("pass  # epoch", epoch)
    )
    return "train.py"


def outcome(project, printed):
    further = [(project.folder / f"work/{name}.safetensors").read_bytes() for name in ("ema", "log_variance")]
    return project.outcome(), further, re.findall("at the end: .*", printed)


@pytest.fixture(scope="module")
def rich(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("rich"))
    done = alone(project, RICH, flags=PLAN)
    assert "warning:" not in done.stderr
    return project, outcome(project, done.stdout)


def test_every_kind_of_state_is_trained_and_exported(rich):
    project, (_, _, (last_line,)) = rich
    metrics, weights = project.metrics(), project.weights()
    assert [line["samples"] for line in metrics] == [3 * 12 * 4] * 3
    assert metrics[-1]["valid_loss"] < metrics[0]["valid_loss"]
    assert metrics[-1]["train_rate"] == pytest.approx(
        sum(0.02 * 0.99 ** (12 + (n + 1) // 2) for n in range(12)) / 12
    )
    assert (
        last_line
        == f"at the end: {[line['valid_loss'] for line in metrics]} {weights['first.weight'].sum().item()}"
    )
    assert weights["modes"].dtype == torch.cfloat
    assert weights["modes"].imag.any()
    assert torch.equal(weights["tied.weight"], weights["first.weight"])
    assert project.weights(name="ema")["n_averaged"] == 18
    assert project.weights(name="log_variance")["log_variance"] != 0
    matrix, u, v = (
        weights[f"spectral.parametrizations.weight.{name}"] for name in ("original", "0._u", "0._v")
    )
    assert u @ matrix @ v == pytest.approx(torch.linalg.matrix_norm(matrix, 2), rel=1e-3)
    report = (project.folder / "work/report.html").read_text()
    assert "training rate" in report
    assert "validation closeness" in report
    assert b"valid/closeness" in next(project.folder.glob("work/tensorboard/*")).read_bytes()


def test_workers_loader_processes_and_faults_change_no_bit(project, rich):
    faults = [project.folder / name for name in ("raise", "kill", "die as main")]
    for fault in faults:
        fault.touch()
    done = orchestrate(project, RICH, *PLAN, "-p", 2, arguments=["--processes"])
    assert not any(fault.exists() for fault in faults)
    assert project.retries() == 3
    assert outcome(project, done.stdout) == rich[1]
    assert re.findall(r"main has ended epoch (\d)", done.stdout) == ["0", "1", "2"]


def test_a_task_saves_itself_on_a_warning_and_on_preemption(project, rich):
    for fault in ("warn", "preempt"):
        (project.folder / fault).touch()
    done = orchestrate(project, RICH, *PLAN, "-p", 1)
    assert re.findall(r"continuing after batch (\d+)", project.worker_logs()) == ["10", "10"]
    assert outcome(project, done.stdout) == rich[1]


def test_a_killed_script_goes_on_from_its_saved_task_under_slurm(project, rich, on):
    for fault in ("dawdle", "kill"):
        (project.folder / fault).touch()
    alone(project, RICH, flags=[*PLAN, "--set", "launch.save_interval=1s"], status=-9)
    run = on("slurm")
    run.environment = variables(run.environment)
    command = [
        *PLAN,
        "-p",
        2,
        "--launcher",
        "slurm",
        "--set",
        "launch.poll_interval=0.2s",
        "--",
        sys.executable,
        RICH,
    ]
    run.command("submit", *command)
    wait_for(lambda: not run.cluster.queue(), "the queue to empty")
    assert "continuing after batch" in project.worker_logs()
    assert outcome(project, (project.folder / "work/logs/run.log").read_text()) == rich[1]


@pytest.mark.parametrize("scheduler", ["sge", "lsf"])
def test_the_other_schedulers_give_the_same_bits(project, rich, on, scheduler):
    run = on(scheduler)
    run.environment = variables(run.environment)
    flags = [*PLAN, "-p", 1, "--launcher", run.cluster.launcher, "--set", "launch.poll_interval=0.2s"]
    assert outcome(project, run.command(*flags, "--", sys.executable, RICH).stdout) == rich[1]


LATE = """\
import os, pathlib, time
is_late, work = not run.is_main, run.work_dir
print("starting with", *{"a", "b", "c", "d", "e", "f"})
def drops():
    return sum(log.read_text().count("dropped") for log in work.glob("logs/worker-*"))
while is_late and not drops():
    time.sleep(0.1)
batches = []
def lag():
    # The worker hears of a drop a moment after the epoch has ended, so the script lags until it has.
    size = (work / "metrics.jsonl").stat().st_size
    while drops() < 2 and (work / "metrics.jsonl").stat().st_size == size:
        time.sleep(1)
    if drops() >= 2:
        batches.append(size)
    if len(batches) == 8:
        pathlib.Path("joined").touch()
"""


def test_a_script_outlives_the_tasks_that_others_finish_first(project):
    small(project, batch="if is_late: lag()", epoch="if run.is_main and os.path.exists('joined'): break")
    script = project.folder / "train.py"
    script.write_text(script.read_text().replace("x = torch.randn", LATE + "x = torch.randn"))
    orchestrate(project, script, "-s", 2, "-p", 2, "-e", 10_000)
    starts = re.findall("starting with .*", project.worker_logs())
    assert project.worker_logs().count("dropped") >= 2
    assert starts == [starts[0]] * 2
    alone(project, small(project), flags=["-s", "2", "-w", "alone", "-e", str(len(project.metrics()))])
    torch.testing.assert_close(project.weights(), project.weights("alone"), atol=0, rtol=0)


EARLY = """\
import pathlib, time
started, script = pathlib.Path("started"), pathlib.Path(__file__)
with started.open("a") as file:
    file.write("x")
import shardtrain
try:
    pathlib.Path("download").mkdir()
except FileExistsError:
    assert pathlib.Path("download/complete").exists()
else:
    while started.read_text() != "xx":
        time.sleep(0.1)
    time.sleep(3)
    pathlib.Path("download/complete").touch()
"""


def test_scripts_import_during_the_trial_but_go_on_only_after_it(project):
    script = project.folder / small(project)
    script.write_text(EARLY + script.read_text())
    orchestrate(project, script, "-s", 2, "-p", 2, "--set", "launch.device=cpu")
    assert (project.folder / "started").read_text() == "xx"
    assert project.retries() == 0


def test_a_script_that_is_edited_while_it_waits_starts_again(project):
    script = project.folder / "train.py"
    edit = "pathlib.Path(__file__).write_text('print(\"edited\")')"
    script.write_text(
        f"import pathlib, select\nselect.select = lambda *_: {edit}\nimport shardtrain\nprint('stale')"
    )
    printed = subprocess.check_output([sys.executable, script], env=variables(SHARDTRAIN_AWAIT_GREETING="1"))
    assert printed == b"edited\n"


def test_a_script_on_many_shards_merges_within_its_epochs_by_default(project):
    flags = ["-s", "5", "--set", "launch.threads=1", "--set", "launch.device=cpu"]
    done = orchestrate(project, small(project), *flags, "-p", "2")
    assert "2 merges an epoch" in done.stdout
    by_default = project.model_bytes()
    stated = ["--fresh", "--set", "merge.every=1", "--set", "merge.outer.orthogonalize=true"]
    alone(project, "train.py", flags=[*flags, *stated])
    assert project.model_bytes() == by_default


def test_a_break_of_the_main_worker_ends_the_run(project):
    script = small(project, epoch="if run.is_main and epoch == 1: break")
    printed = orchestrate(project, script, "-s", 2, "-p", 2).stdout
    assert re.findall("after .*", printed) == ["after 8 True"]
    assert "the script has left its loop" in printed
    assert "finished" in run_program("orchestrate", "status", cwd=project.folder).stdout
    assert "after 16 True" in alone(project, script, flags=["-s", "2", "-e", "4"]).stdout


def test_an_error_is_shown_once_and_can_be_rerun_in_a_debugger(project):
    script = small(project, epoch="assert epoch < 1, 'no luck'")
    said = orchestrate(project, script, "-s", 2, "-p", 1, status=1).stderr
    assert said.count("AssertionError: no luck") == said.count("Traceback") == 1
    assert 'train.py", line 14' in said
    assert "2 attempts" in said
    assert len(project.metrics()) == 1
    assert len(list(project.folder.glob("work/logs/worker-*"))) == 1

    task = said.split("--task ")[1].strip()
    debugger = ["--", sys.executable, "-m", "pdb", "-c", "continue", script]
    printed = run_program(
        "shardtrain-worker",
        "--task",
        task,
        *debugger,
        cwd=project.folder,
        env=variables(),
        input="p epoch + 100\n",
    ).stdout
    assert "(Pdb) 101" in printed


def test_an_edit_is_refused_within_a_run_and_noted_at_a_resume(project):
    edit = (
        "text = open(__file__).read(); open(__file__, 'w').write(text.replace('(), 0' + '.1)', '(), 0.0)'))"
    )
    script = small(project, epoch=edit)
    said = orchestrate(project, script, "--set", "launch.worker_lifetime=epoch", status=1).stderr
    assert "train.py has been edited" in said
    before = project.weights()
    orchestrate(project, script)
    changes = [json.loads(line) for line in (project.folder / "work/changes.jsonl").read_text().splitlines()]
    assert {"epoch": 2, "key": "script.train.py"}.items() <= changes[0].items()
    assert len(project.metrics()) == 3
    torch.testing.assert_close(project.weights(), before, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (
            "randn(64, 4)",
            "randn(64, 4, generator=(own := torch.Generator()).manual_seed(own.seed()))",
            "differ",
        ),
        (
            "model = ",
            "import os; loader.dataset.classes = {'cat': os.getpid()}\nmodel = ",
            "differ from process",
        ),
        ("model = ", "shardtrain.Run()\nmodel = ", "only one Run"),
    ],
    ids=["unseeded data", "unsorted classes", "two runs"],
)
def test_what_only_a_pool_would_get_wrong_is_refused(project, old, new, words):
    (project.folder / "train.py").write_text(SMALL.replace(old, new))
    assert words in orchestrate(project, "train.py", "--set", "launch.worker_lifetime=task", status=1).stderr


def test_only_the_generators_that_the_script_has_not_seeded_are_seeded(project):
    def draws(before):
        (project.folder / "train.py").write_text(
            f"import random, numpy, shardtrain, torch\n{before}\nshardtrain.Run()\n"
            "print(random.random(), numpy.random.rand(), torch.rand(()).item())"
        )
        return [float(word) for word in alone(project, "train.py").stdout.split()[-3:]]

    def expected(*seeds):
        first = torch.rand((), generator=torch.Generator().manual_seed(seeds[2])).item()
        return [random.Random(seeds[0]).random(), np.random.RandomState(seeds[1]).rand(), first]

    assert draws("torch.manual_seed(5)") == expected(0, 0, 5)
    assert draws("random.seed(3); numpy.random.seed(4)") == expected(3, 4, 0)


def test_a_program_that_is_no_script_and_a_dry_run(project):
    said = run_program("orchestrate", "--", "true", cwd=project.folder, status=1).stderr
    assert "before it called run.epochs()" in said
    flags = ["-s", 8, "--launcher", "slurm", "--dry-run", "--", "python", "train.py", "-i", "x"]
    said = run_program("orchestrate", *flags, cwd=project.folder).stdout
    assert "8 shards; the script will give the rest" in said
    # Eight results of 2.6 bytes, the merge's 12, and 4 each for the outer state and the model.
    assert re.search(r"writes 3\.80? GiB .* for each 100 million parameters", said)


@pytest.mark.parametrize("name", ["resnet", "finetune", "transformer"])
def test_an_example_marks_the_few_lines_that_differ_from_a_plain_script(name):
    lines = (ROOT / f"examples/script/{name}.py").read_text().splitlines()
    marked = [line for line in lines if re.search("# (new$|was:)", line)]
    assert marked == [line for line in lines if re.search(r"\brun\.|shardtrain", line)]
    assert len(marked) <= 9


def test_the_resnet_and_its_fine_tune_learn(project):
    require(Path("/usr/share/datasets/fashion-mnist").exists(), "Debian's dataset-fashion-mnist")
    shutil.copytree(ROOT / "examples/script", project.folder, dirs_exist_ok=True)
    sizes = ["--epochs", 2, "--limit", 2000]
    assert "warning" not in orchestrate(project, "resnet.py", "-s", 2, "-p", 1, arguments=sizes).stderr
    assert project.metrics()[-1]["valid_accuracy"] > 0.65
    alone(project, "finetune.py", "work/model.safetensors", *sizes, flags=["--set", "launch.threads=1"])
    assert project.metrics("work/finetune")[-1]["valid_accuracy"] > 0.97
    tuned = project.weights("work/finetune")
    assert all(torch.equal(tuned[name], value) for name, value in project.weights().items() if name[0] != "5")


def test_the_transformer_learns(project):
    (project.folder / "text").write_bytes(
        b"".join(page.read_bytes() for page in sorted(ROOT.glob("docs/*.md")))
    )
    script, sizes = ROOT / "examples/script/transformer.py", ["--epochs", 2, "--steps", 40]
    assert "warning" not in alone(project, script, "text", *sizes, flags=PLAN[2:]).stderr
    assert [line["samples"] for line in project.metrics()] == [320, 320]
    assert project.metrics()[-1]["valid_loss"] < 3.6


def test_a_package_of_another_release_is_refused(project):
    script = project.folder / small(project)
    script.write_text("import shardtrain._run; shardtrain._run._PROTOCOL = 1\n" + script.read_text())
    assert "are of different releases" in alone(project, script, status=1).stderr
