"""A large merge is split over the workers, with the averager's bits, whatever happens to them meanwhile."""

import re
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest
from faults import injecting
from harness import PATIENCE, Project, is_running, run_program, wait_for, workers_of
from test_script import alone, orchestrate, small

PART = r"part \d of the merge in round \d+"


def make_large(project):
    """Three shards of 3.6 MB, so each of three parts has 1.6 MB with its velocities."""
    return project.set(
        model={"layers": ["flatten", {"linear": 4000}, "batch_norm", "relu", {"linear": 3}]},
        train={"shards": 3, "epochs": 8, "optimizer": {"name": "adam", "lr": 1e-5}},
        merge={"every": 1, "split_above": "1M"},
        launch={"at_once": 3},
    )


def merged_bytes(project, work="work"):
    last = project.folder / work / f"rounds/{project.last_round(work):08}"
    return [next(last.glob(f"{name}-*.safetensors")).read_bytes() for name in ("merged", "outer")]


def all_bytes(project, work="work"):
    return project.outcome(work), merged_bytes(project, work)


def parts_done(project):
    return len(re.findall(f"{PART}: done", project.worker_logs()))


def run_log(project):
    return (project.folder / "work/logs/run.log").read_text()


@pytest.fixture(scope="module")
def unsplit(tmp_path_factory):
    project = make_large(Project(tmp_path_factory.mktemp("unsplit")))
    project.run("--set", "merge.split_above=never")
    assert parts_done(project) == 0
    return all_bytes(project)


def freeze_within_a_part(project, orchestrator):
    """Returns a worker that is stopped with some of its part written, and the inputs that it has open."""
    wait_for(lambda: len(project.reports()) == 3, "three workers")
    worker = workers_of(orchestrator)[0]

    def inputs_if_caught():
        assert orchestrator.poll() is None, "the run has ended first"
        worker.resume()
        time.sleep(0.001)
        worker.suspend()
        wait_for(lambda: worker.status() == psutil.STATUS_STOPPED, "it to stop")
        files = worker.open_files()
        inputs = {Path(file.path) for file in files if "/train-" in file.path}
        is_writing = any(file.path.endswith("-tmp") and 50_000 < file.position < 1_000_000 for file in files)
        return is_writing and len(inputs) == 3 and inputs

    return worker, wait_for(inputs_if_caught, "it to be merging")


def finish(orchestrator):
    said = orchestrator.communicate(timeout=PATIENCE)[1]
    assert orchestrator.returncode == 0, said
    return said


def test_parts_give_the_averagers_bits_and_leave_no_files(project, unsplit):
    assert make_large(project).run().stderr == ""
    assert parts_done(project) > 0
    assert all_bytes(project) == unsplit
    assert list((project.folder / "work/rounds").glob("*/merge-*.safetensors")) == []
    assert len({path.parent for path in (project.folder / "work/rounds").glob("*/merge-*")}) == 2

    task = project.folder / f"work/rounds/{project.last_round():08}/merge-1.task.json"
    assert re.match(f"{PART}: done", run_program("shardtrain-worker", "--task", task).stdout)


def test_parts_of_an_orthogonalized_merge_give_the_averagers_bits(project):
    make_large(project).set(train={"epochs": 2}, merge={"outer": {"orthogonalize": True}})
    project.run("--set", "merge.split_above=never", work="unsplit")
    assert project.run().stderr == ""
    assert parts_done(project) > 0
    assert all_bytes(project) == all_bytes(project, "unsplit")


@pytest.mark.parametrize("arguments", ["-p 1", "--set merge.split_above=12M", "--set merge.split_above=auto"])
def test_one_worker_or_a_small_merge_leaves_it_to_the_averager(project, arguments):
    assert make_large(project).run("-e", 2, *arguments.split()).stderr == ""
    assert parts_done(project) == 0


def test_workers_that_live_for_one_task_change_no_bit(project):
    make_large(project).set(train={"epochs": 1}, merge={"every": 3})
    project.run(program="shardtrain-worker", work="alone")
    project.run("--set", "launch.worker_lifetime=task")
    assert all_bytes(project) == all_bytes(project, "alone")


@pytest.mark.parametrize("orthogonalize", [False, True])
def test_the_workers_of_a_command_merge_too(project, orthogonalize):
    make_large(project).set(merge={"outer": {"orthogonalize": orthogonalize}})
    project.run("-e", 1, "--set", "merge.every=epoch", program="shardtrain-worker", work="first")
    script = project.folder / "scale.py"
    script.write_text(
        """import json, sys
from safetensors.numpy import load_file, save_file
for task in map(json.loads, sys.stdin):
    tensors = load_file(task["weights"] or "first/model.safetensors")
    if task["output"]:
        factor = 1 + task["shard"] / 100
        save_file({name: x * factor for name, x in tensors.items() if x.ndim}, task["output"])
    print("@shardtrain", json.dumps({"loss": 1}), flush=True)
"""
    )
    del project.config["model"], project.config["train"]["loss"], project.config["train"]["optimizer"]
    project.config["worker"] = {"command": [sys.executable, str(script)]}
    project.run(program="shardtrain-worker", work="alone")
    assert project.run().stderr == ""
    assert parts_done(project) > 0
    assert all_bytes(project) == all_bytes(project, "alone")


def test_a_killed_workers_part_is_retried(project, unsplit):
    orchestrator = make_large(project).start()
    freeze_within_a_part(project, orchestrator)[0].kill()
    said = finish(orchestrator)
    assert re.search(f"{PART} failed .* killed by signal 9 .* retry 1 of 3", said)
    assert "takes over" not in said
    assert all_bytes(project) == unsplit


def test_a_preempted_workers_part_goes_to_another_without_a_retry(project, unsplit):
    orchestrator = make_large(project).start("--set", "launch.retries=0")
    worker, _ = freeze_within_a_part(project, orchestrator)
    worker.terminate()
    worker.resume()
    assert finish(orchestrator) == ""
    assert "leaves: it got signal 15" in run_log(project)
    assert all_bytes(project) == unsplit


def test_a_slow_part_is_done_twice(project, unsplit):
    orchestrator = make_large(project).start()
    worker, _ = freeze_within_a_part(project, orchestrator)
    wait_for(
        lambda: re.search(f"{PART} is slow, so an idle worker runs it too", run_log(project)), "a backup"
    )
    worker.resume()
    assert finish(orchestrator) == ""
    assert all_bytes(project) == unsplit


def test_the_averager_takes_over_if_all_workers_are_lost(project, unsplit):
    hold = project.folder / "hold"
    make_large(project).set(launch={"setup": f"while [[ -e {hold} ]]; do sleep 0.05; done"})
    orchestrator = project.start()
    frozen, _ = freeze_within_a_part(project, orchestrator)
    hold.touch()
    for worker in [*(other for other in workers_of(orchestrator) if other != frozen), frozen]:
        worker.kill()
    wait_for(
        lambda: re.search(r"takes over the merge of round \d+: no worker is left", run_log(project)), "that"
    )
    hold.unlink()
    finish(orchestrator)
    assert all_bytes(project) == unsplit


def test_an_orchestrator_killed_during_the_parts_resumes(project, unsplit):
    orchestrator = make_large(project).start()
    worker, _ = freeze_within_a_part(project, orchestrator)
    orchestrator.kill()
    assert orchestrator.wait() == -signal.SIGKILL
    wait_for(lambda: not is_running(worker), "its worker to die")
    assert project.run().stderr == ""
    assert all_bytes(project) == unsplit
    assert list((project.folder / "work/rounds").glob("*/.*")) == []


def test_an_orchestrator_killed_while_it_joins_the_parts_resumes(project, unsplit):
    orchestrator = make_large(project).start()
    worker, _ = freeze_within_a_part(project, orchestrator)
    log, status = project.folder / "calls", Path(f"/proc/{orchestrator.pid}/status")
    with injecting(log, [orchestrator.pid], "-e", "inject=sync_file_range:signal=KILL:when=3"):
        wait_for(lambda: "TracerPid:\t0" not in status.read_text(), "the tracer")
        worker.resume()
        assert orchestrator.wait(PATIENCE) == -signal.SIGKILL
    unfinished = project.folder / f"work/rounds/{project.last_round() + 1:08}"
    assert len(list(unfinished.glob("merge-*.safetensors"))) >= 2
    assert list(unfinished.glob("merged-*")) == []
    assert project.run().stderr == ""
    assert all_bytes(project) == unsplit


def test_a_part_finds_a_damaged_input(project, unsplit):
    orchestrator = make_large(project).start()
    worker, inputs = freeze_within_a_part(project, orchestrator)
    for path in inputs:
        with path.open("r+b") as file:
            file.seek(-4, 2)
            file.write(b"oops")
    worker.resume()
    said = finish(orchestrator)
    assert re.search(f"the averager takes over .*{PART} failed .* is damaged", said)
    assert "its task is done again" in said
    assert all_bytes(project) == unsplit


def test_parts_on_a_cluster(project, on, unsplit):
    run = on("slurm")
    project.config = make_large(Project(project.folder)).set(launch=project.config["launch"]).config
    run.start()
    wait_for(lambda: parts_done(project) > 0, "a split merge")
    assert run.finish() == ""
    assert all_bytes(project) == unsplit


def test_workers_sum_their_parts_of_the_first_results_while_the_last_shard_trains(project):
    # The first round waits for both workers. Later, the last shard waits until its worker opens a result.
    waits = """
def may_go_on():
    if epoch == 0:
        return len(list(run.work_dir.glob("pool/orders/*"))) == 2
    return x.min() != last or any("/train-0." in file.path for file in psutil.Process().parent().open_files())
"""
    script = project.folder / small(project, "while sys.argv[1:] and not may_go_on(): time.sleep(0.01)")
    text = script.read_text().replace("x = torch.randn(64, 4)", "x = torch.randn(32, 4); last = x[24:].min()")
    text = text.replace("optimizer = ", "model.register_buffer('large', torch.ones(200_000))\noptimizer = ")
    script.write_text("import psutil, sys, time" + waits + text)
    flags = ["-s", "4", "--set", "launch.threads=1", "--set", "launch.device=cpu"]
    alone(project, script, flags=[*flags, "-w", "alone"])
    orchestrate(project, script, *flags, "-p", 2, "--set", "merge.split_above=1M", arguments=["waits"])
    assert "results have been summed early" in project.worker_logs()
    assert project.model_bytes() == project.model_bytes("alone")
