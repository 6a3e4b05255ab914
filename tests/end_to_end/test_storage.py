"""Damaged files, a flaky file server, a full disk, and directories that others can reach."""

import json
import re
import shutil
import stat
import subprocess

import pytest
from faults import cut_short, flip_a_bit, injecting, make_many_rounds, start_and_reach, strace, with_averager
from harness import BIN, PATIENCE, require, run_program, wait_for, workers_of

damages = pytest.mark.parametrize("damage", [flip_a_bit, cut_short])


@pytest.fixture
def three_epochs(project):
    project.set(train={"shards": 2, "epochs": 3}).run(work="undisturbed", program="shardtrain-worker")
    return project.outcome("undisturbed")


@pytest.mark.parametrize(
    ("when", "files", "warning"),
    [
        ("before", "rounds/00000002/train-1.*.safetensors", "its task is done again"),
        ("after", "rounds/00000002/merged-*", "merging again"),
        ("before", "rounds/00000001/merged-*", "going back to round 0"),
        ("before", "rounds/00000001/outer-*", "going back to round 0"),
    ],
)
@pytest.mark.parametrize(
    "damage",
    ["truncate -s -9 $file", "printf X | dd of=$file bs=1 conv=notrunc seek=$(($(stat -c %s $file) - 6))"],
    ids=["cut", "changed"],
)
@pytest.mark.parametrize("workers", [1, 2])
def test_damage_during_a_run_is_repaired(project, three_epochs, when, files, warning, damage, workers):
    once = (
        f"if [[ $2 == *00000002* && ! -e ../done ]]; then touch ../done; file=$(echo {files}); {damage}; fi"
    )
    script = f'{once}; real "$@"' if when == "before" else f'real "$@" || exit; {once}'
    assert warning in project.run("-p", workers, program=with_averager(project, script)).stderr
    assert project.retries() == 0
    assert project.outcome() == three_epochs


def test_early_sums_that_fail_as_on_a_full_temporary_disk_cost_only_time(project, three_epochs):
    fail = "if [[ $* == *--arrivals* ]]; then touch ../failed; echo No space left on device >&2; exit 1; fi"
    project.run("-p", 1, program=with_averager(project, f'{fail}; real "$@"'))
    assert (project.folder / "failed").exists()
    assert project.retries() == 0
    assert project.outcome() == three_epochs


@pytest.mark.parametrize(
    ("damage", "remedy"),
    [
        ("truncate -s -9 $2", "merging again"),
        ("truncate -s -4 $2; printf oops >>$2", "going back to round 1"),
    ],
)
def test_a_damaged_merge_is_done_again_before_or_after_its_commit(project, damage, remedy):
    project.set(train={"shards": 2}, merge={"every": 2}).run(work="undisturbed", program="shardtrain-worker")
    once = f"if [[ $2 == *00000002* && ! -e ../done ]]; then touch ../done; {damage}; fi"
    assert remedy in project.run(program=with_averager(project, f'real "$@" || exit; {once}')).stderr
    assert project.retries() == 0
    assert project.outcome() == project.outcome("undisturbed")


@pytest.mark.parametrize("optimizer_state", ["average", "keep"])
def test_all_that_a_commit_names_is_synced_before_it(project, optimizer_state):
    project.set(train={"shards": 2, "epochs": 1}, merge={"every": 3, "optimizer_state": optimizer_state})
    log = project.folder / "calls"
    assert project.start(prefix=strace(log, "-f", "-e", "trace=fsync,rename,link")).wait(PATIENCE) == 0
    for path in (project.folder / "work/commits").iterdir():
        before = log.read_text().partition(f'commits/{path.name}"')[0]
        commit = json.loads(path.read_text())
        for name in [commit["weights"], commit["outer_state"], *commit["shard_states"]]:
            renamed = re.search(rf'rename\("[^"]*/([^"/]+)", "[^"]*{name}"', before)
            assert re.search(rf"fsync\(\d+<\S*{renamed[1]}>", before[: renamed.start()]), name
            assert re.search(rf"fsync\(\d+<\S*{name.rpartition('/')[0]}>", before[renamed.end() :]), name


@damages
@pytest.mark.parametrize(
    "files", ["commits/00000002.json", "rounds/00000002/merged-*", "rounds/00000002/outer-*"]
)
def test_a_damaged_commit_falls_back_to_the_one_before(project, three_epochs, files, damage):
    project.run("-e", 2, program="shardtrain-worker")
    damage(next((project.folder / "work").glob(files)))
    run_program("orchestrate", "status", cwd=project.folder)
    (warning,) = project.run().stderr.splitlines()
    assert files.rstrip("*") in warning
    assert warning.endswith("going back to round 1")
    assert project.outcome() == three_epochs


def test_without_an_intact_commit_nothing_is_touched(project):
    project.run()
    for path in (project.folder / "work/rounds").glob("*/merged-*"):
        flip_a_bit(path)
    outcome = project.outcome()
    assert "no commit in" in project.run("-e", 3, status=1).stderr
    assert (project.outcome(), project.last_round()) == (outcome, 2)


@pytest.mark.parametrize("files", ["setups/*", "claims/0*", "claims/heartbeat.json", "jobs/launch.json"])
def test_other_damaged_records_do_not_end_a_run(project, files):
    project.run()
    outcome = project.outcome()
    (project.folder / "work/commits/00000002.json").unlink()
    cut_short(next((project.folder / "work").glob(files)))
    project.run()
    assert project.outcome() == outcome


@damages
def test_damaged_weights_are_refused_as_input(project, damage):
    project.run(work="first")
    damage(project.folder / "first/model.safetensors")
    expected = "is damaged" if damage is flip_a_bit else "cut short"
    assert expected in project.run("--set", "model.weights=first/model.safetensors", status=2).stderr
    merge = ["-o", "mean", "first/best.safetensors", "first/model.safetensors"]
    assert expected in run_program("shardtrain-averager", *merge, cwd=project.folder, status=2).stderr


@pytest.mark.parametrize("error", ["EIO", "ESTALE"])
def test_a_file_servers_passing_errors_spend_no_retry(project, undisturbed, error):
    orchestrator = start_and_reach(make_many_rounds(project), 5, "--set", "launch.retries=0")
    pids = [orchestrator.pid, *(worker.pid for worker in workers_of(orchestrator))]
    rare, often = "pread64,getdents64", "rename,link,fsync,mkdir"
    faults = [
        "-e",
        f"inject={rare}:error={error}:when=60+401",
        "-e",
        f"inject={often}:error={error}:when=3+37",
    ]
    with injecting(project.folder / "calls", pids, "-f", "-e", f"trace={rare},{often}", *faults):
        wait_for(lambda: project.last_round() > 80 or orchestrator.poll() is not None, "more rounds")
    assert (orchestrator.communicate(timeout=PATIENCE)[1], orchestrator.returncode) == ("", 0)
    injected = [line for line in (project.folder / "calls").read_text().splitlines() if "INJECTED" in line]
    for part in ("commits", "rounds", "pool"):
        assert any(part in line for line in injected), part
    assert project.outcome() == undisturbed


@pytest.mark.parametrize("call", range(1, 5))
def test_a_passing_error_in_examining_a_data_file_is_ridden_out(project, call):
    fault = ["-P", str(project.folder / "train.h5"), "-e", f"inject=%%stat:error=ESTALE:when={call}"]
    command = [BIN / "orchestrate", *project.arguments(["--dry-run"], "work")]
    subprocess.run([*strace(project.folder / "calls", *fault), *command], cwd=project.folder, check=True)
    assert "INJECTED" in (project.folder / "calls").read_text()


def test_passing_errors_in_reading_data_spend_no_retry(project, undisturbed):
    options = ["--set", "launch.retries=0", "--set", "data.prefetch=0"]
    orchestrator = start_and_reach(make_many_rounds(project), 5, *options)
    # Each attempt opens the file anew, so these fail a read of samples, and then the opening.
    fault = ["-P", str(project.folder / "train.h5"), "-e", "inject=pread64:error=ESTALE:when=1..9+2"]
    with injecting(project.folder / "calls", [workers_of(orchestrator)[0].pid], *fault):
        said = orchestrator.communicate(timeout=PATIENCE)[1]
    assert (orchestrator.returncode, said) == (0, "")
    assert (project.folder / "calls").read_text().count("INJECTED") == 5
    assert project.outcome() == undisturbed


@pytest.mark.parametrize("kibibytes", [100, 2500, 5000])
def test_a_full_disk_ends_the_run_clearly_and_it_resumes_once_there_is_room(project, kibibytes):
    project.set(
        model={"layers": ["flatten", {"linear": 1000}, {"linear": 3}]}, train={"shards": 2, "epochs": 3}
    )
    project.run(work="undisturbed", program="shardtrain-worker")
    disk = project.folder / "disk"
    disk.mkdir()
    mount = subprocess.run(
        ["mount", "-t", "tmpfs", "-o", f"size={kibibytes}k", "tmpfs", disk], capture_output=True
    )
    require(mount.returncode == 0, "root, to mount a small disk")
    try:
        said = project.run(work="disk/work", status=1).stderr
        assert "No space left on device; make room" in said
        assert "retry" not in said
        subprocess.run(["mount", "-o", "remount,size=100m", disk], check=True)
        project.run(work="disk/work")
        assert project.outcome("disk/work") == project.outcome("undisturbed")
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_quota_is_a_full_disk(project):
    orchestrator = start_and_reach(make_many_rounds(project), 5, "-e", 100_000)
    with injecting(
        project.folder / "calls", [workers_of(orchestrator)[0].pid], "-e", "inject=pwrite64:error=EDQUOT"
    ):
        said = orchestrator.communicate(timeout=PATIENCE)[1]
    assert "Disk quota exceeded; make room" in said
    assert "retry" not in said


def test_only_the_owner_can_write_a_work_directory_whatever_the_umask(project):
    project.run("--set", "train.keep_epochs=1", work="deep/work", umask=0)
    paths = [project.folder / "deep", *(project.folder / "deep").rglob("*")]
    assert [path for path in paths if path.stat().st_mode & (stat.S_IWGRP | stat.S_IWOTH)] == []


@pytest.mark.parametrize("name", [".", "jobs"])
def test_a_work_directory_that_anyone_can_write_is_refused(project, name):
    (project.folder / "work" / name).mkdir(parents=True)
    (project.folder / "work" / name).chmod(0o1777)
    assert "anyone can write to" in project.run(status=2).stderr
    assert project.last_round() == -1


@pytest.mark.parametrize(
    ("name", "status"),
    [
        *[
            (name, 2)
            for name in (
                "logs/run.log",
                "logs/worker-2-1.log",
                "rounds",
                "rounds/00000000",
                "logs",
                "pool/orders",
            )
        ],
        *[
            (name, 0)
            for name in ("model.safetensors", "metrics.jsonl", "claims/heartbeat.json", "rounds/00000007")
        ],
    ],
)
def test_links_are_never_followed_to_write_or_delete(project, name, status):
    project.run("-e", 1, program="shardtrain-worker")
    outside = project.folder / "outside"
    outside.mkdir()
    precious = {
        outside / name: "precious" for name in ("merged-1.safetensors", "train-0.task.json", "run.log")
    }
    for path, text in precious.items():
        path.write_text(text)
    link = project.folder / "work" / name
    shutil.rmtree(link) if link.is_dir() else link.unlink(missing_ok=True)
    link.symlink_to(outside / "run.log" if link.suffix else outside)

    project.run("--fresh", status=status)
    assert {path: path.read_text() for path in outside.iterdir()} == precious


def test_a_worker_of_another_build_is_refused(project):
    tools = with_averager(project, 'real "$@"').parent
    project.run("-e", 1, work="first")
    build = (project.folder / "first/logs/run.log").read_text().split("UTC, shardtrain ")[1].split()[0]
    program = (BIN / "shardtrain-worker").read_bytes()
    (tools / "shardtrain-worker").write_bytes(program.replace(build.encode(), build[:-3].encode() + b"old"))
    said = project.run(program=tools / "orchestrate", status=1).stderr
    assert f"this worker is shardtrain {build[:-3]}old, but its orchestrator is {build}" in said
    assert project.last_round() == -1


def test_the_best_model_is_that_of_the_commit_which_the_run_goes_on_from(project):
    best = project.folder / "work/best.safetensors"
    project.run("-e", 1)
    of_epoch_1 = best.read_bytes()
    project.run("-e", 2)
    assert best.read_bytes() != of_epoch_1
    cut_short(next((project.folder / "work/rounds/00000002").glob("merged-*")))

    assert "(epoch 1," in project.run("--set", "train.optimizer.lr=5").stdout
    assert best.read_bytes() == of_epoch_1
    cut_short(best)
    project.run("--set", "train.optimizer.lr=5")
    assert best.read_bytes() == of_epoch_1
