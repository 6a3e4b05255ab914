"""Sites, shells and Slurm versions that differ from the plain case."""

import re

import pytest
from harness import wait_for


def test_later_slurms_form_of_an_exit_code(on, project, local_outcome):
    run = on("slurm")
    run.wrap("squeue", r"""real "$@" | sed -E 's/^([^|]*\|[^|]*)\|0\|/\1|0:0|/' | tee -a listed""")
    assert run.run("--set", "launch.file_grace=1s").stderr == ""
    assert "|RUNNING|0:0|" in (project.folder / "listed").read_text()
    assert project.outcome() == local_outcome


def test_jobs_that_no_query_lists_are_cancelled_and_end_the_run(on):
    run = on("slurm")
    run.wrap("sbatch", 'real "$@" --job-name=renamed-by-the-site --hold')
    assert "lists none of them" in run.run("--set", "launch.file_grace=0.5s", status=1).stderr
    assert run.cluster.queue() == []


def test_five_false_starts_do_not_end_a_run_that_has_other_workers(on, project):
    run = on("slurm")
    run.start("-s", 8, "--set", "launch.setup=['((SLURM_ARRAY_TASK_ID > 5)) || exit 1', 'sleep 1']")
    wait_for(lambda: project.last_round() > 0 or run.process.poll() is not None, "training")
    assert run.finish().count("before its first task") >= 5


def test_a_drained_partition_does_not_end_a_run_that_has_workers(on, project, local_outcome):
    run = on("slurm")
    run.start()
    job = run.await_workers(3)[0]
    run.cluster.run("scontrol", "update", "PartitionName=main", "State=DRAIN")
    run.cluster.cancel(job)
    run.await_log("refused a job; going on")
    run.finish()
    assert project.outcome() == local_outcome


def test_the_config_wins_over_sbatchs_variables(on, project):
    run = on("slurm")
    run.environment |= {"SBATCH_TIMELIMIT": "1", "SBATCH_PARTITION": "nope"}
    run.start("--set", "launch.time=4h", "--set", "launch.queue=main")
    run.await_workers(1)
    assert set(run.cluster.run("squeue", "-h", "-o", "%l").split()) == {"4:00:00"}
    run.finish()


def test_steps_share_the_gpus_of_their_allocation(on, project):
    run = on("slurm")
    project.set(
        launch={
            "launcher": "srun",
            "gpus": 1,
            "orchestrator": {"scheduler_args": "--gpus=2 -n 2", "max_jobs": 1},
        }
    )
    run.submit("-s", 2)
    run.await_workers(2)
    run.command("cancel")


def test_a_queue_with_no_room_at_all_is_named(on):
    run = on("slurm")
    run.wrap("sbatch", "echo sbatch: error: AssocMaxSubmitJobLimit >&2; exit 1")
    run.start()
    run.await_log("no room for even one worker")


def test_status_says_why_a_submitted_run_stopped(on, project):
    run = on("lsf")
    project.set(launch={"setup": ["test -d /no/such/folder"], "orchestrator": {"setup": []}})
    run.submit()
    wait_for(lambda: not run.cluster.queue(), "the queue to empty")
    assert re.search(
        r"cause: \d+ jobs in a row .*failed with status 1: test -d /no/such/folder",
        run.command("status").stdout,
        re.S,
    )


def test_a_local_run_clears_the_jobs_of_a_killed_one(on, project):
    run = on("slurm")
    run.cluster.hold_back(True)
    killed = run.start()
    wait_for(lambda: len(run.cluster.queue()) == 3, "the jobs")
    killed.kill()
    killed.wait()
    run.brake.unlink()
    run.run("--launcher", "local", "-e", 1)
    assert run.cluster.queue() == []


@pytest.mark.parametrize(
    ("arguments", "needs_gpu"),
    [
        ("[-G, 1]", True),
        ("-G1", True),
        ("[--tres-per-task=gres/gpu:1]", True),
        ("['--gres gpu:a100:2']", True),
        ("[--gres=gpu:0]", False),
        ("[-p, gpu]", False),
    ],
)
def test_a_gpu_in_scheduler_args_is_noticed(project, arguments, needs_gpu):
    shown = project.run(
        "--dry-run",
        "--launcher=slurm",
        "--set=launch.device=auto",
        f"--set=launch.scheduler_args={arguments}",
    ).stdout
    assert ('"needs_gpu":true' in shown) == needs_gpu
