"""submit, cancel, --dry-run and job steps."""

import json
import re
import shutil

import pytest
from harness import PATIENCE, ROOT, is_running, run_program, wait_for, workers_of

everywhere = pytest.mark.parametrize("name", ["slurm", "sge", "lsf"])


def await_end(run):
    run.brake.unlink()
    wait_for(lambda: not run.cluster.queue(), "the queue to empty")
    assert run.command("status").stdout.startswith("finished")


@everywhere
def test_a_submitted_orchestrator_outlives_its_job(on, project, local_outcome, name):
    run = on(name)
    project.set(launch={"gpus": 0, "time": "1h"})
    first = re.search(r"submitted job (\d+)", run.submit("-o", "final.safetensors").stdout)[1]
    (project.folder / "config.yaml").write_text("edited: while it waits")
    run.await_workers(3)
    assert "already orchestrates" in run.submit(status=2).stderr

    run.cluster.cancel(first)  # the signals of a time limit
    run.await_log("adopted 3 jobs")
    await_end(run)
    assert len(run.worker_logs()) == 3
    assert project.outcome() == local_outcome
    assert (project.folder / "final.safetensors").read_bytes() == local_outcome[0]


def test_a_submitted_orchestrator_outlives_a_real_time_limit_and_is_fresh_only_once(
    on, project, local_outcome
):
    run = on("sge")
    run.run("--launcher", "local", "-e", 1, "--set", "train.seed=9")
    run.submit("--fresh", "--set", "launch.orchestrator.time=8s")
    run.await_log("resuming in epoch")
    await_end(run)
    assert project.outcome() == local_outcome


def test_a_submitted_run_that_fails_leaves_no_successor(on, project):
    run = on("lsf")
    run.submit("--set", "train.optimizer.lr=1e38")
    wait_for(lambda: not run.cluster.queue(), "the queue to empty")
    log = (project.folder / "work/logs/orchestrator-job.log").read_text()
    assert "lower learning rate" in log
    assert log.count("rerun it") == 1
    assert run.command("status").stdout.startswith("stopped")


@everywhere
@pytest.mark.parametrize("orchestrator", ["here", "killed", "submitted"])
def test_cancel_ends_this_runs_jobs_and_no_others(on, project, name, orchestrator):
    run = on(name)
    bystander = run.cluster.submit_bystander()
    run.submit() if orchestrator == "submitted" else run.start()
    run.await_workers(3)
    if orchestrator == "killed":
        run.process.kill()
        run.process.wait()
    shutil.copytree(
        project.folder / "work",
        project.folder / "copy",
        ignore=shutil.ignore_patterns("claims", "pool", "rounds", "commits", ".*"),
    )
    assert "cancelled 0 jobs" in run.command("cancel", "-w", "copy").stdout

    run.command("cancel")
    assert run.cluster.queue() == [bystander]
    if orchestrator == "here":
        assert run.process.wait(PATIENCE) == 1
        assert "cancelled" in run.process.stderr.read()


def test_status_and_cancel_of_a_local_run(project):
    orchestrator = project.start("-e", 100_000)
    wait_for(lambda: project.last_round() > 1, "training")
    workers = workers_of(orchestrator)

    def status():
        return json.loads(run_program("orchestrate", "status", "--json", cwd=project.folder).stdout)

    ids = wait_for(lambda: [job["id"] for job in status()["jobs"] if job["id"]], "a started job")
    assert ids == [str(workers[0].pid)]
    run_program("orchestrate", "cancel", cwd=project.folder)
    assert not any(map(is_running, workers))
    assert status()["state"] == "stopped"


@pytest.mark.parametrize(("name", "launcher"), [("slurm", "srun"), ("lsf", "jsrun"), ("lsf", "blaunch")])
def test_steps_inside_an_allocation_need_no_new_jobs(on, project, local_outcome, name, launcher):
    run = on(name)
    assert "starts steps inside a job" in run.run("--launcher", launcher, status=2).stderr
    allocation = {"scheduler_args": ["--ntasks=3"]} if name == "slurm" else {"cpus": 3}
    project.set(launch={"launcher": launcher, "orchestrator": allocation | {"max_jobs": 1}})
    run.submit()
    run.await_workers(3)
    assert len(run.cluster.queue()) == 1
    if name == "slurm":
        assert len(re.findall(r"^\d+\.\d+$", run.cluster.run("squeue", "-h", "-s", "-o", "%i"), re.M)) == 3
    if launcher == "blaunch":
        assert sorted(call.split()[1] for call in run.cluster.calls("blaunch")) == ["node1", "node1", "node2"]
    await_end(run)
    assert project.outcome() == local_outcome


def test_lsf_gets_its_script_as_an_argument_where_the_site_needs_that(on, project, local_outcome):
    run = on("lsf")
    run.cluster.set_site(reads_stdin=False, index_in_id=True)
    assert "aborted by esub" in run.run(status=2).stderr
    run.run("--set", "launch.script_as_argument=true", work="a b")
    assert project.outcome("a b") == local_outcome


@everywhere
def test_a_dry_run_prints_the_script_that_a_real_run_submits(on, project, name):
    run = on(name)
    resources = {
        "gpus": 1,
        "cpus": 2,
        "memory": "1G",
        "time": "90m",
        "warn_signal": "USR1@2m",
        "account": "lab",
    }
    project.set(
        train={"epochs": 1, "shards": 2}, launch=resources | {"setup": ["export A=1"], "prefix": "nice"}
    )
    run.wrap(run.cluster.submit_command, 'echo "$*" >submitted; tee -a submitted | real "$@"')
    shown = run.run("--dry-run").stdout
    assert not (project.folder / "submitted").exists()
    assert not (project.folder / "work").exists()

    run.run("-p", 2)  # the real scheduler accepts every option
    arguments, script = (project.folder / "submitted").read_text().split("\n", 1)
    array = re.compile(r"\b1-1-[0-9a-f]{4}")
    assert array.sub("", script) in array.sub("", shown)
    assert f"{run.cluster.submit_command} {arguments}".strip() + " <" in shown


def test_a_dry_runs_disk_figures_are_those_of_a_real_run(project):
    project.set(model={"layers": ["flatten", {"linear": 8000}, {"linear": 3}]}, train={"shards": 3})
    shown = project.run("--dry-run").stdout
    project.run()
    last_round = (
        sum(path.stat().st_size for path in (project.folder / "work/rounds/00000002").iterdir()) / 2**20
    )
    model = len(project.model_bytes()) / 2**20
    assert float(re.search(r"writes ([\d.]+) MiB", shown)[1]) == pytest.approx(last_round + model, abs=0.1)
    assert float(re.search(r"disk +([\d.]+) MiB", shown)[1]) == pytest.approx(
        3 * last_round + 2 * model + 3 * model,  # the best epoch's weights have Adam's state
        abs=0.2,
    )


@pytest.mark.parametrize(("config", "gpu"), [("slurm", "#SBATCH --gres=gpu:1"), ("lsf", "-gpu num=1")])
def test_in_the_examples_only_workers_get_a_gpu(project, config, gpu):
    data = [
        f"--set=data={{train: '{project.folder}/train.h5', inputs: x, targets: y}}",
        "--set=train.loss=cross_entropy",
    ]
    options = [
        "-c",
        ROOT / f"configs/{config}.yaml",
        *data,
        "--set=model={layers: [flatten, linear: 3]}",
        "--dry-run",
    ]
    orchestrator, workers = run_program("orchestrate", "submit", *options, cwd=project.folder).stdout.split(
        "# The workers"
    )
    assert gpu in workers
    assert "#!/bin/bash" in orchestrator
    assert gpu not in orchestrator


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], "submit needs a scheduler"),
        (["--launcher=slurm", "--set=launch.scheduler_args=[--gres=gpu:a100:1]"], "would inherit a GPU"),
        (
            ["--launcher=slurm", "--dry-run", "--set=launch.scheduler_args=[-J, mine]"],
            "names and counts its jobs",
        ),
    ],
)
def test_submissions_that_cannot_work(project, arguments, expected):
    done = run_program(
        "orchestrate", "submit", *project.arguments(arguments, "work"), status=2, cwd=project.folder
    )
    assert expected in done.stderr
