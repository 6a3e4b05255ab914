"""Workers that lag, or have to leave in the middle of a task."""

import os
import re
import signal
import time

import pytest
from faults import flip_a_bit, freeze_a_busy_worker, make_many_rounds, start_and_reach
from harness import PATIENCE, WITH_DROPOUT, Project, images, is_running, require, wait_for, workers_of


def finish(orchestrator):
    said = orchestrator.communicate(timeout=PATIENCE)[1]
    assert orchestrator.returncode == 0, said
    return said


def test_a_stragglers_task_goes_to_an_idle_worker_and_its_late_result_is_not_counted(project, undisturbed):
    orchestrator = start_and_reach(make_many_rounds(project), 5)
    straggler = freeze_a_busy_worker(project, orchestrator)
    reached = project.last_round()
    wait_for(lambda: project.last_round() > reached + 3, "the other worker to go on alone")
    straggler.resume()

    assert finish(orchestrator) == ""
    assert "is slow, so an idle worker runs it too" in (project.folder / "work/logs/run.log").read_text()
    assert len(list((project.folder / "work/logs").glob("worker-*"))) == 2
    assert project.retries() == 0
    assert project.outcome() == undisturbed


def make_one_long_task(project):
    project.write("train.h5", images(30_000))
    return project.set(
        data={"buffer_samples": 700},
        model={"layers": WITH_DROPOUT},
        train={"epochs": 1, "batch_size": 4, "schedule": "cosine"},
        launch={"retries": 0},
    )


@pytest.fixture(scope="session")
def long_outcome(tmp_path_factory):
    project = make_one_long_task(Project(tmp_path_factory.mktemp("long")))
    project.run(program="shardtrain-worker")
    return project.outcome()


def await_progress(project, beyond=0):
    def progress():
        return max((report["samples_done"] for report in project.reports()), default=0)

    wait_for(lambda: project.last_round() == 0 and progress() > max(beyond, 100), "training")
    return progress()


def continued_after(logs):
    return sorted(int(batch) for batch in re.findall(r"continuing after batch (\d+)", logs))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1], ids=["terminated", "warned"])
def test_a_signalled_worker_saves_its_task_and_another_continues_it_exactly(project, long_outcome, number):
    orchestrator = make_one_long_task(project).start()
    done = await_progress(project)
    workers_of(orchestrator)[0].send_signal(number)
    assert finish(orchestrator) == ""
    (batch,) = continued_after(project.worker_logs())
    assert batch >= done // 4
    assert project.outcome() == long_outcome


def test_ctrl_c_saves_the_task_too_and_a_worker_alone_continues_it(project, long_outcome):
    orchestrator = make_one_long_task(project).start()
    await_progress(project)
    orchestrator.send_signal(signal.SIGINT)
    assert orchestrator.wait(PATIENCE) == 130
    assert continued_after(project.run(program="shardtrain-worker").stdout)
    assert project.outcome() == long_outcome


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_killed_task_goes_on_from_its_last_periodic_save_if_that_is_whole(
    project, long_outcome, is_damaged
):
    orchestrator = make_one_long_task(project).start("--set", "launch.save_interval=0.1s")
    partial = project.folder / "work/rounds/00000001/train-0.partial.safetensors"
    wait_for(partial.exists, "a partial result")
    (worker,) = workers_of(orchestrator)
    orchestrator.kill()
    wait_for(lambda: not is_running(worker), "the worker to die")
    if is_damaged:
        flip_a_bit(partial)
    project.run()
    assert len(continued_after(project.worker_logs())) == (0 if is_damaged else 1)
    assert project.outcome() == long_outcome
    assert not partial.exists()


def test_a_task_longer_than_the_time_limit_passes_from_job_to_job(on, project, long_outcome):
    run = on("lsf")
    project.config["merge"], project.config["train"]["shards"] = {}, 1
    # The stand-in enforces no limit, so with its clock put forward each worker has two seconds at most.
    make_one_long_task(project).set(launch={"time": "20s", "setup": "SECONDS=16"})
    assert run.run().stderr == ""
    assert "it has saved its task for another" in run.log()
    assert continued_after(project.worker_logs())
    assert project.outcome() == long_outcome


@pytest.mark.parametrize("fault", ["exit 1", "ulimit -f 2"], ids=["at the start", "in tasks"])
def test_a_host_that_keeps_failing_is_set_aside(on, project, local_outcome, fault):
    require(os.geteuid() == 0, "root, for hosts of their own names")
    run = on("lsf")
    run.cluster.set_site(hosts={"good": 1, "bad": 8, "spare": 8})
    once_good_works = f"until grep -q merge.1 work/logs/run.log; do sleep 0.1; done; {fault}"
    project.set(launch={"retries": 1, "setup": f"if [[ $(uname -n) == bad ]]; then {once_good_works}; fi"})
    run.start()
    run.await_log("bad is set aside")
    wait_for(lambda: run.log().count("on spare has joined") == 2, "jobs to go elsewhere")
    run.finish()
    assert project.outcome() == local_outcome


@pytest.mark.parametrize("options", [{"program": "shardtrain-worker"}, {"ranks": 2}], ids=["alone", "ranks"])
def test_without_an_orchestrator_a_warning_saves_the_work_once(project, options):
    make_one_long_task(project).set(
        train={"batch_size": 1}, merge={"every": 10 if "ranks" in options else "epoch"}
    )
    process = project.start(**options)
    wait_for(lambda: project.last_round() == 0, "the trial")
    process.send_signal(signal.SIGUSR1)
    partial = project.folder / "work/rounds/00000001/train-0.partial.safetensors"
    wait_for(lambda: partial.exists() or project.last_round() == 1, "the save")
    time.sleep(0.5)
    assert process.poll() is None
    assert project.last_round() == (1 if "ranks" in options else 0)
    process.terminate()
    process.wait(PATIENCE)
