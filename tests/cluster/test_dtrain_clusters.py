"""orchestrate with the command line of dtrain's parallelize.rb, on the test clusters."""

import json
import signal
from contextlib import closing

import pytest
from clusters import QUICK
from dtrain_project import DtrainProject, accuracy, await_end_of
from harness import BIN, PATIENCE, wait_for

# Anything that expands this, or ends a quote or a line in it, breaks the run or makes a file.
AWKWARD = 'it\'s "$(touch expanded)" `touch expanded` %j {}\n#SBATCH #$ -x'


@pytest.fixture
def dtrain(tmp_path):
    with closing(DtrainProject(tmp_path)) as made:
        yield made


@pytest.fixture(params=["slurm", "sge", "lsf"])
def cluster(request, clusters, dtrain):
    used = clusters(request.param)
    dtrain.environment |= used.variables
    yield used
    dtrain.close()
    used.reset()
    wait_for(lambda: not used.queue(), "the queue to empty")


def flags_for(cluster):
    settings = [f"--set=launch.{key}={value}" for key, value in QUICK.items()]
    return [*settings, "--qsub"] if cluster.launcher == "sge" else [*settings, "--launcher", cluster.launcher]


def test_a_perceptron_learns_despite_a_failed_job_and_awkward_names(dtrain, cluster):
    dtrain.set_worker(
        """[[ -n $SLURM_JOB_ID$JOB_ID$LSB_JOBID ]] || exit 9
        if [[ $task == 1.0 ]] && first_time; then echo poison 9 >"$output"; exit 99; fi"""
    )
    (dtrain.folder / "dtrain.ini").rename(dtrain.folder / f"{AWKWARD}.ini")
    warnings = dtrain.run(*flags_for(cluster), "-w", AWKWARD, "-c", f"{AWKWARD}.ini").stderr
    assert "shard 1 in epoch 1/2: the worker exited with status 99; retry 1 of 3" in warnings
    assert dtrain.merged(1, AWKWARD) == dtrain.expected()
    assert accuracy(dtrain.merged(1, AWKWARD)) > 0.9
    assert dtrain.files(AWKWARD)["out.1.0"].endswith(b" mistakes\n")
    assert not (dtrain.folder / "expanded").exists()
    assert cluster.queue() == []


def test_a_cancelled_job_spends_no_retry_and_ctrl_c_leaves_no_job(dtrain, cluster):
    dtrain.set_worker("hang")
    orchestrator = dtrain.start(*flags_for(cluster), "-s", 1, "--set", "launch.retries=0")
    dtrain.await_hanging(1)
    cluster.cancel(json.loads(dtrain.command("status", "--json").stdout)["jobs"][0]["id"])
    wait_for(lambda: len(dtrain.tasks()) == 2 or orchestrator.poll() is not None, "another job")
    orchestrator.send_signal(signal.SIGINT)
    assert "starting it again" in orchestrator.communicate(timeout=PATIENCE)[1]
    assert orchestrator.returncode == 130
    assert dtrain.tasks() == ["0.0", "0.0"]
    assert cluster.queue() == []


@pytest.mark.parametrize("cluster", ["slurm"], indirect=True)
@pytest.mark.parametrize("ended_by", ["resume", "cancel"])
def test_the_jobs_of_a_killed_orchestrator_are_ended(dtrain, cluster, ended_by):
    bystander = cluster.submit_bystander()
    dtrain.set_worker("hang")
    orchestrator = dtrain.start(*flags_for(cluster))
    children = dtrain.await_hanging(3)
    orchestrator.kill()
    orchestrator.wait()
    if ended_by == "cancel":
        assert "cancelled 3 jobs" in dtrain.command("cancel").stdout
    else:
        dtrain.set_worker("")
        dtrain.run()
        assert dtrain.merged(1) == dtrain.expected()
    assert cluster.queue() == [bystander]
    await_end_of(children)


@pytest.mark.parametrize("cluster", ["sge"], indirect=True)
def test_extra_qsub_reaches_qsub(dtrain, cluster):
    dtrain.set_worker('[[ $NOTE == "a b" ]] || exit 9')
    dtrain.run(*flags_for(cluster), "-e", 1, "--extra_qsub", "-l h_rt=600 -v 'NOTE=a b'")
    assert dtrain.merged(0) == dtrain.expected(epochs=1)
    errors = dtrain.run(*flags_for(cluster), "-x", "-l no_such_resource=1", status=2).stderr
    assert 'unknown resource "no_such_resource"' in errors


@pytest.mark.parametrize("cluster", ["slurm"], indirect=True)
def test_steps_inside_an_allocation(dtrain, cluster):
    dtrain.set_worker("[[ -n $SLURM_STEP_ID ]] || exit 9")
    command = [BIN / "orchestrate", *dtrain.arguments(["--launcher", "srun"])]
    cluster.run("salloc", "--ntasks=3", *command, cwd=dtrain.folder, timeout=PATIENCE)
    assert dtrain.merged(1) == dtrain.expected()


@pytest.mark.parametrize("cluster", ["slurm"], indirect=True)
def test_a_suspended_job_is_ended_before_its_shard_starts_again(dtrain, cluster):
    dtrain.set_worker(
        'if first_time; then hang; fi; ! grep -qs "State:.[^Z]" /proc/$(<hanging)/status || touch overlapped'
    )
    orchestrator = dtrain.start(*flags_for(cluster), "-s", 1, "-e", 1, "--set", "launch.worker_timeout=2s")
    dtrain.await_hanging(1)
    cluster.run("scontrol", "suspend", *cluster.queue())
    assert "starting it again" in orchestrator.communicate(timeout=PATIENCE)[1]
    assert dtrain.merged(0) == dtrain.expected(epochs=1, shards=1)
    assert not (dtrain.folder / "overlapped").exists()
