"""orchestrate with the command line of dtrain's parallelize.rb, on one host."""

import gzip
import json
import os
import resource
import shutil
import signal
import subprocess
import time
from contextlib import closing

import psutil
import pytest
from dtrain_project import PERCEPTRON, DtrainProject, accuracy, await_end_of
from faults import strace
from harness import BIN, PATIENCE, wait_for
from sparse_reference import cut_into_shards


@pytest.fixture
def dtrain(tmp_path):
    with closing(DtrainProject(tmp_path)) as made:
        yield made


def pairs_in(dtrain, epoch, work="work"):
    names = [f"{work}/shard.{shard}.{epoch}" for shard in range(3)]
    return [
        pair
        for name in names
        for pair in zip(dtrain.lines(f"{name}.in"), dtrain.lines(f"{name}.refs"), strict=True)
    ]


def test_a_perceptron_learns_and_leaves_the_originals_files(dtrain):
    assert dtrain.run("-e", 4).stderr == ""
    assert dtrain.merged(3) == dtrain.expected(epochs=4)
    assert accuracy(dtrain.merged(0)) < accuracy(dtrain.merged(3)) > 0.95

    tasks = [(shard, epoch) for shard in range(3) for epoch in range(4)]
    assert set(dtrain.files()) == {
        name
        for s, e in tasks
        for name in (
            f"shard.{s}.0.in",
            f"shard.{s}.0.refs",
            f"out.{s}.{e}",
            f"weights.{s}.{e}",
            f"weights.{e}",
        )
    }
    assert sorted(dtrain.lines("calls")) == sorted(
        f"-c dtrain.ini --input work/shard.{s}.0.in --refs work/shard.{s}.0.refs "
        + (f"--input_weights work/weights.{e - 1} " if e else "")
        + f"--output work/weights.{s}.{e}"
        for s, e in tasks
    )
    assert [len(dtrain.lines(f"work/shard.{s}.0.in")) for s in range(3)] == [100, 100, 102]
    assert dtrain.files()["out.2.3"].endswith(b" mistakes\n")


@pytest.mark.parametrize("joint", "_-")
def test_long_options_in_both_spellings(dtrain, joint):
    dtrain.command(
        *["--config", "dtrain.ini", "--epochs=2", "--shards", 2, "--input=in", "--references", "refs"],
        *[f"--processes{joint}at{joint}once", 1, f"--dtrain{joint}binary={PERCEPTRON}"],
        *[f"--lplp{joint}args", "l1 select_k 5", f"--extra{joint}qsub", ""],
    )
    assert dtrain.merged(1) == dtrain.expected(shards=2, rule="l1 select_k 5")


def test_the_defaults_are_ten_epochs_of_the_dtrain_on_path(dtrain):
    shutil.copy(dtrain.folder / "worker", dtrain.folder / "dtrain")
    dtrain.environment["PATH"] += f":{dtrain.folder}"
    dtrain.command("-c", "dtrain.ini", "-s", 1, "-i", "in", "-r", "refs")
    assert dtrain.tasks() == [f"0.{epoch}" for epoch in range(10)]


def test_shuffling_keeps_lines_aligned_and_follows_the_seed(dtrain):
    in_order = list(zip(dtrain.sentences, dtrain.labels, strict=True))
    dtrain.run("-z")
    assert in_order != pairs_in(dtrain, 0)
    assert "shard.0.1.in" not in dtrain.files()

    dtrain.run("-zy", "-w", "anew")
    assert pairs_in(dtrain, 0) == pairs_in(dtrain, 0, "anew") != pairs_in(dtrain, 1, "anew")
    assert sorted(pairs_in(dtrain, 0)) == sorted(pairs_in(dtrain, 1, "anew")) == sorted(in_order)
    assert any(
        "--input anew/shard.2.1.in --refs anew/shard.2.1.refs" in call for call in dtrain.lines("calls")
    )

    dtrain.run("-z", "--seed", 1, "-e", 1, "-w", "other")
    assert pairs_in(dtrain, 0, "other") != pairs_in(dtrain, 0)
    assert "-y has no effect without -z" in dtrain.run("-y", "-w", "plain").stderr
    assert dtrain.merged(1, "plain") == dtrain.expected()


@pytest.mark.parametrize("flags", [[], ["-z"]])
def test_a_corpus_larger_than_memory(dtrain, flags):
    def confine():
        resource.setrlimit(resource.RLIMIT_DATA, (48 << 20, 48 << 20))

    count, padding = 24_000, "x" * 4000
    dtrain.write("in", (f"{index} {padding}" for index in range(count)))
    dtrain.write("refs", range(count))
    dtrain.set_worker(': >"$output"; exit')
    dtrain.run("-e", 1, *flags, preexec_fn=confine)

    pairs = pairs_in(dtrain, 0)
    assert all(line == f"{reference} {padding}" for line, reference in pairs)
    order = [int(reference) for _, reference in pairs]
    assert sorted(order) == list(range(count))
    rises = sum(map(int.__lt__, order, order[1:])) / (count - 1)
    assert rises == (pytest.approx(0.5, abs=0.02) if flags else 1)
    assert not flags or sum(order[:1000]) / 1000 == pytest.approx(count / 2, rel=0.1)
    shutil.rmtree(dtrain.folder)


@pytest.mark.parametrize(
    "save_as",
    [lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"), bytes.rstrip, gzip.compress],
    ids=["BOM and CRLF", "no final newline", "gzip"],
)
def test_corpora_as_they_are_really_saved(dtrain, save_as):
    dtrain.run("-z", "-e", 1, "-w", "clean")
    for path in (dtrain.folder / "in", dtrain.folder / "refs"):
        path.write_bytes(save_as(path.read_bytes()))
    dtrain.run("-z", "-e", 1)
    assert dtrain.files() == dtrain.files("clean")


def test_ready_made_shards(dtrain):
    for kind, lines in (("in", dtrain.sentences), ("refs", dtrain.labels)):
        for shard, part in enumerate(cut_into_shards(lines, 2)):
            (dtrain.folder / f"{kind} {shard}.gz").write_bytes(gzip.compress("\n".join(part).encode()))
        (dtrain.folder / kind).write_text(f"\ufeff{kind} 0.gz \r\n\r\n~/{kind} 1.gz\r\n \n")
    dtrain.environment["HOME"] = str(dtrain.folder)
    assert "-z has no effect" in dtrain.run("-s", 0, "-z").stderr
    assert dtrain.merged(1) == dtrain.expected(shards=2)
    assert not any(name.startswith("shard") for name in dtrain.files())

    dtrain.write("in 0.gz", ["good1"] * 151)
    assert "the data has changed" in dtrain.run("-s", 0, status=2).stderr
    dtrain.write("in 0.gz", ["good1"])
    assert "in 0.gz has 1 line, but refs 0.gz has 151" in dtrain.run("-s", 0, status=2).stderr
    dtrain.write("refs", ["refs 0.gz"])
    assert "in lists 2 shards, but refs lists 1" in dtrain.run("-s", 0, status=2).stderr


def test_a_free_slot_starts_the_next_shard_while_another_still_trains(dtrain):
    dtrain.set_worker(
        f"""echo 1 >>running; [[ $task != 0.0 ]] || until [[ -e work/weights.4.0 ]]; do sleep 0.01; done
        {PERCEPTRON} "$@"; echo -1 >>running; exit"""
    )
    dtrain.run("-s", 5, "-p", 2, "-e", 1)
    changes = [*map(int, dtrain.lines("running"))]
    assert max(sum(changes[:end]) for end in range(len(changes))) == 2
    assert dtrain.merged(0) == dtrain.expected(epochs=1, shards=5)


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ('echo poison 9 >"$output"; exit 3', "exited with status 3"),
        ('echo poison 9 >"$output"; kill -KILL $$', "was killed by signal 9"),
        ('echo poison 9 >"$output"; kill -KILL 0', "was killed by signal 9"),
        ("exit 0", "wrote no work/weights.1.1"),
        ('echo poison nan >"$output"; exit 0', "work/weights.1.1:1: expected a name and a finite number"),
    ],
)
def test_a_failed_attempt_is_repeated_and_never_merged(dtrain, fault, expected):
    dtrain.set_worker(
        f'if [[ $task == 1.1 ]] && first_time; then echo why >&2; {fault}; fi; [[ ! -e "$output" ]] || exit 7'
    )
    warning = dtrain.run().stderr
    assert "shard 1 in epoch 2/2" in warning
    assert expected in warning
    assert dtrain.lines(warning.split("log: ")[1].strip()) == ["why"]
    assert dtrain.merged(1) == dtrain.expected()
    assert len(dtrain.tasks()) == 7


def test_a_shard_that_keeps_failing_ends_the_run_which_then_resumes(dtrain):
    dtrain.set_worker('[[ $task != 2.1 ]] || { echo poison 9 >"$output"; echo no grammar >&2; exit 5; }')
    errors = dtrain.run("-p", 1, "--set", "launch.retries=1", status=1).stderr
    assert "shard 2 in epoch 2/2 failed 2 times; the last worker exited with status 5" in errors
    assert errors.endswith("standard error: work/out.2.1\n    no grammar\n")
    assert "weights.1" not in dtrain.files()
    assert "stopped: epoch 2/2, round 1 committed\ncause: shard 2" in dtrain.command("status").stdout

    dtrain.set_worker("")
    (dtrain.work / "shard.2.0.in").unlink()
    dtrain.write("work/weights.0.1", ["poison 9"])
    assert "work/weights.0.1 has changed" in dtrain.run("-p", 1).stderr
    assert dtrain.tasks()[3:] == ["0.1", "1.1", "2.1", "2.1", "0.1", "2.1"]
    assert dtrain.merged(1) == dtrain.expected()


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9), ("cancel", 1)])
def test_a_stopped_run_leaves_no_process_and_resumes(dtrain, stop, status):
    dtrain.run("-zy", "-w", "undisturbed")
    dtrain.set_worker('if [[ $task == [12].1 ]] && first_time; then echo poison 9 >"$output"; hang; fi')
    orchestrator = dtrain.start("-zy")
    children = dtrain.await_hanging(2)
    dtrain.await_accepted(percent=66)
    jobs = json.loads(dtrain.command("status", "--json").stdout)["jobs"]
    assert sorted(job["detail"] for job in jobs) == ["shard 1 in epoch 2/2", "shard 2 in epoch 2/2"]
    assert "is in use" in dtrain.run("-zy", status=2).stderr

    dtrain.command("cancel") if stop == "cancel" else orchestrator.send_signal(stop)
    assert orchestrator.wait(PATIENCE) == status
    await_end_of(children)
    dtrain.write("calls", [])
    dtrain.run("-zy")
    assert sorted(dtrain.tasks()) == ["1.1", "2.1"]
    assert dtrain.files() == dtrain.files("undisturbed")


def test_a_worker_is_warned_before_it_and_its_children_are_killed(dtrain):
    dtrain.set_worker(
        f"""trap '' TERM; sleep {PATIENCE} &
        trap 'sleep 0.2; echo warned >>ending; exit' TERM; echo $! >>hanging; wait"""
    )
    orchestrator = dtrain.start("-s", 1)
    children = dtrain.await_hanging(1)
    orchestrator.kill()
    await_end_of(children)
    assert dtrain.lines("ending") == ["warned"]


# The worker's parent is the shard's script, whose parent is shardtrain-worker.
SIGNAL_THE_JOB = "kill -{} \"$(awk '/^PPid/ {{print $2}}' /proc/$PPID/status)\""


def test_a_retry_waits_for_the_worker_of_a_killed_job_to_stop(dtrain):
    dtrain.set_worker(
        f"""if first_time; then
          trap 'sleep 1; echo first >>order; exit' TERM; {SIGNAL_THE_JOB.format("KILL")}; hang
        fi; echo second >>order"""
    )
    dtrain.run("-s", 1, "-e", 1)
    assert dtrain.lines("order") == ["first", "second"]


def test_a_shard_whose_job_always_leaves_ends_the_run(dtrain):
    dtrain.set_worker(f"{SIGNAL_THE_JOB.format('TERM')}; hang")
    assert "shard 0 in epoch 1/1 failed 20 times" in dtrain.run("-s", 1, "-e", 1, status=1).stderr


def test_a_run_that_was_removed_writes_no_shard_into_its_successor(dtrain):
    log = dtrain.folder / "calls.log"
    # The orchestrator stops itself when it opens the corpus for the second time, to cut it into shards.
    stop = ["-P", "in", "-e", "trace=openat", "-e", "inject=openat:signal=STOP:when=2"]
    command = [*strace(log, *stop), BIN / "orchestrate", *dtrain.arguments([])]
    with subprocess.Popen(command, cwd=dtrain.folder, stderr=subprocess.PIPE, text=True) as tracer:
        wait_for(lambda: log.exists() and log.read_text().count("openat") == 2, "the second read")
        shutil.rmtree(dtrain.work)
        dtrain.work.mkdir()
        time.sleep(0.3)  # A check of the claim is trusted for a quarter of a second.
        psutil.Process(tracer.pid).children()[0].resume()
        assert "or it has been removed" in tracer.communicate(timeout=PATIENCE)[1]
    assert dtrain.files() == {}


@pytest.mark.parametrize(
    ("names", "fault"),
    [
        (["work/weights.*", "work/out.*", "work/shard.*"], "%%stat:error=ESTALE:when=1..40"),
        (["in", "refs", "dtrain.ini", "worker", "work/.shardtrain/dtrain.json"], "%%stat:error=EIO:when=1+2"),
        (["work/weights.0.1"], "%%stat:error=ENOENT:when=1..3"),
    ],
    ids=["all results", "the inputs", "missing at first"],
)
def test_a_resume_repeats_no_work_for_passing_file_errors(dtrain, names, fault):
    dtrain.set_worker("[[ $task != 2.1 ]] || ! first_time || exit 1")
    dtrain.run("-p", 1, "--set", "launch.retries=0", status=1)
    paths = [path for name in names for path in dtrain.folder.glob(name)]
    watched = [f"--trace-path={form}" for path in paths for form in (path, path.relative_to(dtrain.folder))]
    tracer = strace(dtrain.folder / "calls.log", *watched, "-e", f"inject={fault}")
    subprocess.run([*tracer, BIN / "orchestrate", *dtrain.arguments([])], cwd=dtrain.folder, check=True)
    assert "INJECTED" in (dtrain.folder / "calls.log").read_text()
    assert dtrain.tasks()[6:] == ["2.1"]
    assert dtrain.merged(1) == dtrain.expected()


@pytest.mark.parametrize("fault", ["openat:error=ESTALE", "read:error=EIO"])
def test_passing_file_errors_cost_no_training(dtrain, fault):
    log = dtrain.folder / "calls.log"
    paths = ["in", "work/weights.1.0", "work/weights.0"]
    watched = [f"--trace-path={path}" for name in paths for path in (name, dtrain.folder / name)]
    tracer = strace(log, *watched, "-e", f"inject={fault}:when=1+7")
    subprocess.run([*tracer, BIN / "orchestrate", *dtrain.arguments([])], cwd=dtrain.folder, check=True)
    assert "INJECTED" in log.read_text()
    assert len(dtrain.tasks()) == 6
    assert dtrain.merged(1) == dtrain.expected()


def test_a_finished_run_goes_on_only_for_more_epochs(dtrain):
    for epochs, calls in ((2, 6), (2, 6), (1, 6), (3, 9)):
        dtrain.run("-e", epochs)
        assert len(dtrain.tasks()) == calls
    assert dtrain.merged(2) == dtrain.expected(epochs=3)
    assert dtrain.command("status").stdout.startswith("finished: epoch 3/3")


def test_a_run_that_has_changed_is_not_resumed(dtrain):
    dtrain.run("-e", 1)
    before = dtrain.files()
    dtrain.write("other.ini", ["rate=1"])
    dtrain.write("other", reversed(dtrain.labels))
    for change, expected in (
        (["-c", "other.ini"], "the config has changed"),
        (["-r", "other"], "the data has changed"),
        (["-s", 2], "the sharding has changed, from -s 3 to -s 2"),
        (["-z"], "the sharding has changed"),
        (["-l", "l1 cut 0"], "the merge has changed"),
    ):
        assert expected in dtrain.run(*change, status=2).stderr
    assert dtrain.files() == before
    dtrain.write("work/weights.0", ["edited 1"])
    assert "work/weights.0 has changed" in dtrain.run(status=2).stderr


def test_a_corpus_that_changes_before_it_is_resharded_ends_the_run(dtrain):
    dtrain.set_worker("[[ $task != 0.0 ]] || sed -i 1s/^/x/ in")
    assert "in or refs has changed during the run" in dtrain.run("-zy", status=1).stderr


def test_a_run_without_results_starts_over_by_itself(dtrain):
    dtrain.write("dtrain.ini", ["typo"])
    dtrain.run("-s", 4, "--set", "launch.retries=0", status=1)
    dtrain.write("dtrain.ini", ["rate=0.1"])
    dtrain.run()
    assert "shard.3.0.in" not in dtrain.files()
    for name in dtrain.files():
        (dtrain.work / name).unlink()
    dtrain.run("-s", 2)
    assert dtrain.merged(1) == dtrain.expected(shards=2)


def test_only_shardtrains_own_files_are_deleted_or_replaced(dtrain):
    dtrain.work.mkdir()
    theirs = dict.fromkeys(["notes", "weights.2", "weights.3.0", "shard.0.1.in"], b"mine\n")
    for name, content in theirs.items():
        (dtrain.work / name).write_bytes(content)
    assert "would replace work/weights.2" in dtrain.run("-e", 3, "--fresh", status=2).stderr
    assert {path.name for path in dtrain.work.iterdir()} == set(theirs)

    dtrain.run()
    assert "would replace work/weights.2" in dtrain.run("-e", 3, status=2).stderr
    own_shard = ["-i", "work/shard.0.0.in", "-r", "work/shard.0.0.refs"]
    assert "would delete work/shard.0.0.in" in dtrain.run(*own_shard, "--fresh", status=2).stderr
    dtrain.run("--fresh", "-s", 1, "-e", 1)
    assert dtrain.files().items() > theirs.items()
    ours = {"shard.0.0.in", "shard.0.0.refs", "out.0.0", "weights.0.0", "weights.0"}
    assert dtrain.files().keys() - theirs.keys() == ours


def test_setup_and_prefix_come_before_the_worker(dtrain):
    dtrain.set_worker('[[ "$FROM_SETUP $FROM_PREFIX" == "1 2" ]] || exit 9')
    settings = [
        "--set",
        "launch.setup=export FROM_SETUP=1; cd /; exec 3>/dev/null",
        "--set",
        "launch.prefix=env FROM_PREFIX=2",
    ]
    dtrain.run(*settings)
    assert dtrain.merged(1) == dtrain.expected()
    errors = dtrain.run("--fresh", "--set", "launch.setup=no-module load", status=1).stderr
    assert "no-module: command not found" in errors


def test_a_dry_run_prints_the_scripts_and_writes_nothing(dtrain):
    shown = dtrain.run("--dry-run", "--launcher", "slurm", "--set", "launch.memory=2G").stdout
    assert "#SBATCH --mem=2048M" in shown
    assert "(./worker -c dtrain.ini --input work/shard.0.0.in" in shown
    assert not dtrain.work.exists()
    assert "parallelize.rb" in dtrain.command("-i", "--help").stdout


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["-r", "dtrain.ini"], "in has 302 lines, but dtrain.ini has 1;"),
        (["-i", "dtrain.ini"], "dtrain.ini has 1 line, but refs has 302;"),
        (["-i", "typo"], "-i: cannot open 'typo'"),
        (["-c", "typo"], "-c: cannot open 'typo'"),
        (["-r", "."], "is a directory"),
        (["-r", "pipe"], "is a pipe"),
        (["-r", "utf16"], "is it UTF-16"),
        (["-i", "cr", "-r", "cr", "-s", 1], "ends its lines with CR alone"),
        (["-r", ""], "expected references"),
        (["-s", 303], "302 lines, too few for 303 shards"),
        (["-s", 0], "with -s 0, in:1 names a shard: cannot open"),
        (["-s", -1], "found -1"),
        (["-s", "many"], "'many'"),
        (["-e", 0], "-e: expected from 1"),
        (["-p", 0], "-p: expected at least 1"),
        (["-l", "l2 select_k"], "-l: expected 'NORM select_k K'"),
        (["-d", "./typo"], "there is no such file"),
        (["-d", "./in"], "not an executable file"),
        (["-d", "no-such-dtrain"], "neither on PATH nor beside orchestrate"),
        (["-w", "in"], "as the work directory: Not a directory"),
        (["--reshards"], "did you mean '--reshard'"),
        (["--set", "train.epochs=3"], "only launch.* can be set"),
        (["--set", "launch.retrys=3"], "did you mean 'retries'"),
        (["--launcher", "pbs"], "'pbs'"),
        (["--launcher", "lsf"], "cannot run bsub"),
        (["--launcher", "jsrun"], "starts steps inside a job"),
        (["--qsub", "--launcher", "slurm"], "--qsub means Grid Engine"),
        (["--dry-run", "-q", "-x", "-N mine"], "'-N' cannot be passed on"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_usage_is_one_line_before_anything_starts(dtrain, arguments, expected):
    os.mkfifo(dtrain.folder / "pipe")
    (dtrain.folder / "utf16").write_text("1\n" * 302, encoding="utf-16")
    (dtrain.folder / "cr").write_bytes(b"a\rb\r")
    errors = dtrain.run(*arguments, status=2).stderr
    assert expected in errors
    assert errors.count("\n") == 1
    assert not dtrain.work.exists()


def test_the_shard_count_is_required(dtrain):
    assert "as in -s 4" in dtrain.command("-c", "dtrain.ini", "-i", "in", "-r", "refs", status=2).stderr
