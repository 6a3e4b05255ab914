"""Training on however many jobs the queue gives."""

import json
import re
import signal
import socket

import pytest
from harness import PATIENCE, wait_for

everywhere = pytest.mark.parametrize("name", ["slurm", "sge", "lsf"])


@everywhere
def test_cancelled_requeued_and_held_jobs_change_no_bit(on, project, local_outcome, name):
    run = on(name)
    run.start("--set", "launch.retries=0")
    cancelled, requeued, _ = run.await_workers(3)

    run.cluster.hold_back(True)
    run.cluster.cancel(cancelled)
    run.cluster.requeue(requeued)
    wait_for(lambda: len(run.jobs("pending")) == 2, "the replacement and the requeued job to wait")
    reached = project.last_round()
    wait_for(lambda: project.last_round() > reached, "the last worker to go on alone")
    run.cluster.hold_back(False)
    wait_for(lambda: run.log().count("has joined") == 5, "both to join")
    assert len(run.cluster.queue()) == 3  # the requeued job was not replaced as well

    assert f"job {cancelled} on {socket.gethostname()} was cancelled" in run.finish()
    assert project.outcome() == local_outcome
    assert project.retries() == 0


def test_one_job_of_eight_is_enough_and_status_says_why_the_others_wait(on, project):
    run = on("slurm")
    project.set(train={"shards": 8, "epochs": 5}, launch={"cpus": 8, "time": "1h"})  # the whole node
    orchestrator = run.start()
    wait_for(lambda: project.last_round() >= 2 and run.jobs("working", "idle"), "training")

    status = json.loads(run.command("status", "--json").stdout)
    (worker,) = (job for job in status["jobs"] if job["state"] != "pending")
    waiting = [job["detail"] for job in status["jobs"] if job["state"] == "pending"]
    assert (status["state"], status["epochs"]) == ("running", 5)
    assert status["round"] >= 2
    assert str(orchestrator.pid) in status["orchestrator"]
    assert worker["host"] == socket.gethostname()
    assert 3000 < worker["seconds_left"] < 3600
    assert len(waiting) == 7
    assert "Resources" in waiting
    wait_for(lambda: " left\n" in run.command("status").stdout, "an estimate of the time left")

    run.finish()
    assert len(run.worker_logs()) == 1
    assert run.command("status").stdout.startswith("finished: epoch 5/5, round 15 committed")


@pytest.mark.parametrize("lifetime", ["epoch", "task"])
def test_short_lived_workers(on, project, lifetime):
    run = on("lsf")
    project.set(train={"epochs": 2, "shards": 2}, merge={"every": "epoch"})
    run.run("--launcher", "local", work="local")
    run.run("-p", 1, "--set", f"launch.worker_lifetime={lifetime}")
    assert project.outcome() == project.outcome("local")
    assert len(run.worker_logs()) == {"epoch": 2, "task": 9}[lifetime]


@everywhere
def test_five_false_starts_end_the_run_with_their_log(on, project, name):
    run = on(name)
    done = run.run("-p", 2, "--set", "launch.setup=[echo no module cuda/99, exit 7]", status=1)
    assert re.search("[56] jobs in a row ended before their first task", done.stderr)  # two run at once
    assert "exited with status 7" in done.stderr
    assert "    no module cuda/99" in done.stderr
    assert run.cluster.queue() == []


def test_a_job_that_asked_for_a_gpu_does_not_train_on_the_cpu(on, project):
    run = on("slurm")
    project.set(launch={"device": "auto", "gpus": 1, "setup": ["export CUDA_VISIBLE_DEVICES=none"]})
    assert "finds no GPU" in run.run(status=1).stderr
    assert project.last_round() == -1


def test_a_warned_worker_leaves_between_tasks_and_is_replaced(on, project, local_outcome):
    run = on("slurm")
    run.start("-p", 1, "--set", "launch.time=1h", "--set", "launch.warn_signal=USR1@1s")
    (first,) = run.await_workers(1)
    run.cluster.run("scancel", "--batch", "--signal=USR1", first)
    run.await_workers(1, other_than=[first])
    assert run.finish() == ""
    assert "leaving: its time limit is too near" in run.worker_logs()[0]
    assert project.outcome() == local_outcome


def test_grid_engines_own_warning_reaches_the_worker(on, project, local_outcome):
    run = on("sge")
    # The worker's own clock would have it stay for 50 s more, were it not for the signal.
    run.start(
        "-p",
        1,
        "--set",
        "launch.time=5s",
        "--set",
        "launch.warn_signal=1s",
        "--set",
        "launch.setup=SECONDS=-50",
    )
    (first,) = run.await_workers(1)
    run.await_log("leaves: its time limit is too near")
    run.await_workers(1, other_than=[first])
    run.finish()
    assert project.outcome() == local_outcome


def test_a_suspended_job_is_relieved_of_its_work(on, project, local_outcome):
    run = on("slurm")
    run.start("-p", 1)
    (first,) = run.await_workers(1)
    run.cluster.run("scontrol", "suspend", first)
    run.await_workers(1, other_than=[first])
    run.cluster.run("scontrol", "resume", first)
    wait_for(lambda: len(run.cluster.queue()) == 1, "the pool to shrink back")
    assert "is suspended" in run.finish()
    assert project.outcome() == local_outcome


@everywhere
def test_a_restarted_orchestrator_adopts_the_jobs(on, project, local_outcome, name):
    run = on(name)
    killed = run.start()
    jobs = run.await_workers(3)
    killed.kill()
    killed.wait()
    status = json.loads(run.command("status", "--json").stdout)
    assert (status["state"], sorted(job["id"] for job in status["jobs"])) == ("stopped", sorted(jobs))

    run.start()
    run.finish()
    assert "adopted 3 jobs" in run.log()
    assert len(run.worker_logs()) == 3
    assert project.outcome() == local_outcome


def test_jobs_with_outdated_resources_are_not_adopted(on, project, local_outcome):
    run = on("lsf")
    killed = run.start()
    old = run.await_workers(3)
    killed.kill()
    killed.wait()
    run.start("--set", "launch.memory=1G")
    run.await_workers(3, other_than=old)
    wait_for(lambda: len(run.cluster.queue()) == 3, "the old jobs to go")
    run.finish()
    assert project.outcome() == local_outcome


def test_an_interrupt_empties_the_queue(on):
    run = on("slurm")
    orchestrator = run.start("--set", "launch.cpus=4")
    run.await_workers(2)
    orchestrator.send_signal(signal.SIGINT)
    assert orchestrator.wait(PATIENCE) == 130
    assert run.cluster.queue() == []


def test_an_orchestrator_that_was_replaced_leaves_the_jobs_alone(on, project, local_outcome):
    run = on("lsf")
    frozen = run.start()
    jobs = run.await_workers(3)
    frozen.send_signal(signal.SIGSTOP)
    # To the second one, the first then seems to have died on this host.
    claim = project.folder / "work/claims/00000001.json"
    claim.write_text(json.dumps(json.loads(claim.read_text()) | {"started": "earlier"}))
    run.start()
    run.await_log("adopted 3 jobs")
    frozen.send_signal(signal.SIGCONT)

    assert frozen.wait(PATIENCE) == 1
    assert "has taken over" in frozen.stderr.read()
    assert run.cluster.calls("bkill") == []
    assert len(run.cluster.queue()) == len(jobs)
    run.finish()
    assert project.outcome() == local_outcome
