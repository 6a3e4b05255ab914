"""A task is a pure function: how a run is carried out changes no bit."""

import pytest
from harness import WITH_DROPOUT, Project, run_program


def make_demanding(project, optimizer_state="average"):
    """Dropout, several buffers a shard, and batches and rounds that do not line up with the buffers."""
    return project.set(
        data={"buffer_samples": 13},
        model={"layers": WITH_DROPOUT},
        train={"shards": 3, "batch_size": 6, "schedule": "cosine"},
        merge={"every": 4, "optimizer_state": optimizer_state},
    )


@pytest.fixture(scope="module")
def usual_outcome(tmp_path_factory):
    project = make_demanding(Project(tmp_path_factory.mktemp("usual")))
    project.run("-p", 2)
    return project.outcome()


@pytest.mark.parametrize(
    "arguments",
    ["-p 1", "-p 3", "--set data.prefetch=0", "--set data.prefetch=1 -p 1", "--set data.prefetch=9"],
)
def test_pool_size_and_prefetch_change_no_bit(project, usual_outcome, arguments):
    make_demanding(project).run(*arguments.split())
    assert project.outcome() == usual_outcome


# 1 trial, 2 epochs of 2 rounds of 3 tasks, and 2 validations in 3 parts.
@pytest.mark.parametrize(("lifetime", "processes"), [("run", 1), ("epoch", 2), ("task", 1 + 12 + 6)])
def test_worker_lifetime_changes_no_bit(project, usual_outcome, lifetime, processes):
    make_demanding(project).run("-p", 1, "--set", f"launch.worker_lifetime={lifetime}")
    assert project.outcome() == usual_outcome
    assert len(list((project.folder / "work/logs").glob("worker-*.log"))) == processes


def test_a_worker_alone_gives_the_same_bits(project, usual_outcome):
    make_demanding(project).run(program="shardtrain-worker")
    assert project.outcome() == usual_outcome


@pytest.mark.parametrize("setting", ["train.seed=1", "data.reshard=false", "data.buffer_samples=20"])
def test_what_should_matter_does(project, usual_outcome, setting):
    make_demanding(project).run("--set", setting)
    assert project.model_bytes() != usual_outcome[0]


def test_kept_optimizer_state_follows_its_shard_between_workers(project):
    make_demanding(project, optimizer_state="keep")
    project.run("-p", 1, work="one")
    project.run("-p", 3, "--set", "launch.worker_lifetime=epoch", work="three")
    assert project.outcome("one") == project.outcome("three")


def test_a_task_rerun_by_hand_gives_the_same_bits_and_publishes_nothing(project):
    make_demanding(project).run()
    work = project.folder / "work"
    before = {path: path.stat().st_mtime_ns for path in work.rglob("*")}
    last_round = work / "rounds/00000004"

    again = project.folder / "again.safetensors"
    done = run_program("shardtrain-worker", "--task", last_round / "train-1.task.json", "-o", again)
    run_program("shardtrain-worker", "--task", last_round / "validate-0.task.json")

    (original,) = last_round.glob("train-1.*.safetensors")
    assert again.read_bytes() == original.read_bytes()
    assert "training of shard 1 in round 4: 10 samples" in done.stdout
    assert {path: path.stat().st_mtime_ns for path in work.rglob("*")} == before
