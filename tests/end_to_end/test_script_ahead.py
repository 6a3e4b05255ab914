"""A script's next epoch begins beside validation, and nothing that the script decides changes by that."""

import re

import pytest
from test_script import alone, orchestrate

PLAN = ["-s", "2", "--set", "launch.threads=1", "--set", "launch.device=cpu"]
# Shard 0's validation lasts until another worker has come as far as the test says.
SCRIPT = """\
import os, pathlib, time
import shardtrain, torch
def reach(place):
    pathlib.Path(f"{{place}}-{{epoch}}").touch()
run = shardtrain.Run({options})
pathlib.Path(f"process-{{os.getpid()}}").touch()
x = torch.randn(64, 4)
train, valid = run.shard(torch.utils.data.DataLoader(x, 8), torch.utils.data.DataLoader(x[:16], 8))
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.Adam(model.parameters(), 0.1)
group, scheduler = optimizer.param_groups[0], torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
run.track(model=model, optimizer=optimizer, scheduler=scheduler)
for epoch in run.epochs(3):
    reach("begin")
    {begin}
    for x in train:
        reach("batch")
        {batch}
        loss = model(x).square().mean()
        optimizer.zero_grad(); loss.backward(); optimizer.step()
        run.record(loss=loss)
    for x in valid:
        run.record(loss=model(x).square())
        while "SHARDTRAIN_WORKER" in os.environ and run.is_main and not ({awaited}):
            time.sleep(0.01)
    scheduler.step()
    reach("end")
    {end}
    if run.is_main:
        print("decided", epoch, run.metrics["valid_loss"], group["lr"])
print("decided at last", run.step, run.metrics["valid_loss"])
{last}
"""
SLOW_DOWN = 'group["lr"] *= run.metrics.get("valid_loss", 1)'


def run_both_ways(project, awaited, *flags, **code):
    """Returns the run on two workers, and how many processes it has started."""
    places = dict.fromkeys(["begin", "batch", "end", "last"], "pass") | {"options": "train_ahead=True"} | code
    (project.folder / "train.py").write_text(SCRIPT.format(awaited=awaited, **places))
    expected = alone(project, "train.py", flags=[*PLAN, "-w", "alone"])
    for mark in project.folder.glob("*-[0-9]*"):
        mark.unlink()
    done = orchestrate(project, "train.py", *PLAN, "-p", 2, *flags)
    assert project.outcome() == project.outcome("alone")
    assert re.findall("decided.*", done.stdout) == re.findall("decided.*", expected.stdout)
    assert project.retries() == 0
    return done, len(list(project.folder.glob("process-*")))


def first_epoch_awaits(mark):
    return f"epoch > 0 or os.path.exists('{mark}')"


@pytest.mark.parametrize("lifetime", ["run", "epoch"])
def test_the_next_epoch_trains_beside_validation_and_counts(project, lifetime):
    awaited = "epoch == 2 or os.path.exists(f'batch-{epoch + 1}')"
    _, processes = run_both_ways(project, awaited, "--set", f"launch.worker_lifetime={lifetime}")
    trained = re.findall(r"training of shard (\d) in round (\d): \d+ samples", project.worker_logs())
    assert len(trained) == len(set(trained)) == 6
    assert (processes == 2) == (lifetime == "run")


def test_by_default_the_next_epoch_sees_what_the_main_worker_has_written(project):
    code = {
        "options": "",
        "begin": 'group["lr"] = float(pathlib.Path(f"rate-{epoch}").read_text()) if epoch else 0.1',
        "end": 'if run.is_main: pathlib.Path(f"rate-{epoch + 1}").write_text(str(run.metrics["valid_loss"]))',
    }
    run_both_ways(project, "len(list(pathlib.Path().glob('process-*'))) > 1", **code)
    assert len(re.findall("the end of epoch", project.worker_logs())) == 3


def test_a_loaders_process_that_reads_the_metrics_costs_no_retry(project):
    reads = "torch.utils.data.DataLoader([0], num_workers=1, collate_fn=lambda _: len(run.metrics))"
    run_both_ways(
        project,
        first_epoch_awaits("again-1"),
        "--set",
        "launch.retries=0",
        begin=f"try: list({reads})\n    finally: reach('again')",
    )


@pytest.mark.parametrize(("place", "mark"), [("end", "end-0"), ("begin", "begin-1")])
def test_code_around_the_loops_that_reads_the_metrics_waits_for_them(project, place, mark):
    _, processes = run_both_ways(project, first_epoch_awaits(mark), **{place: SLOW_DOWN})
    assert processes == 2


def test_a_batch_that_reads_the_metrics_gets_them_even_if_it_catches_everything(project):
    batch = f"try: epoch and exec({SLOW_DOWN!r})\n        except BaseException: pass"
    run_both_ways(project, first_epoch_awaits("batch-1"), batch=batch)


def test_a_script_whose_batches_have_read_the_metrics_is_not_restarted(project):
    awaited = "'handed over' in ''.join(log.read_text() for log in run.work_dir.glob('logs/worker-*'))"
    # Each worker must train in the first epoch, to learn that the batches read the metrics.
    batch = f"{SLOW_DOWN}\n        open(f'trains-{{os.getpid()}}', 'w').close()\n"
    batch += (
        "        while 'SHARDTRAIN_WORKER' in os.environ and len(list(pathlib.Path().glob('trains-*'))) < 2:"
    )
    _, processes = run_both_ways(project, awaited, batch=batch + " time.sleep(0.01)")
    assert processes == 2


def test_what_was_begun_ahead_is_discarded_if_the_main_worker_changes_the_state(project):
    done, _ = run_both_ways(project, first_epoch_awaits("batch-1"), end=f"if run.is_main: {SLOW_DOWN}")
    assert done.stdout.count("so workers now wait") == 1


@pytest.mark.parametrize(("condition", "mark"), [("run.is_main", "batch-1"), ("epoch == 0", "end-0")])
def test_a_break_ends_the_run_in_its_epoch(project, condition, mark):
    run_both_ways(
        project, first_epoch_awaits(mark), end=f"if {condition}: break", last="print('decided', epoch)"
    )
    assert len(project.metrics()) == 1


def test_an_early_epoch_end_whose_file_is_damaged_is_not_committed(project):
    damage = "[file.write_bytes(b'') for file in run.work_dir.glob('rounds/*/epoch_end-1.*.safetensors')]"
    run_both_ways(project, f"epoch > 0 or os.path.exists('batch-1') and {damage}")
