"""shardtrain.Run within the test's own process, as in `python train.py`: its results, and what it refuses."""

import copy
import json
import sys
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import torch
from harness import BIN, ROOT
from reference import small_cnn
from safetensors.torch import save_file
from torch import nn
from torch.optim import lr_scheduler
from torch.utils import data

sys.path.insert(0, str(ROOT / "python"))
import shardtrain

X = torch.randn(50, 4, generator=torch.Generator().manual_seed(0))
SAMPLES = data.TensorDataset(X, torch.arange(50))


@pytest.fixture
def start(project, monkeypatch):
    """start("-s 2") returns a Run, after ending the one before it."""
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("SHARDTRAIN_PROGRAM", str(BIN / "shardtrain-worker"))
    runs = []

    def make(flags="", **options):
        for run in runs:
            run._channel.close()
        monkeypatch.setenv("SHARDTRAIN_OPTIONS", "--set launch.threads=1 --set launch.device=cpu " + flags)
        torch.manual_seed(0)
        runs.append(shardtrain.Run(**options))
        return runs[-1]

    yield make
    for run in runs:
        run._channel.close()


def parts(run, lr=0.1, **options):
    made = SimpleNamespace(model=nn.Linear(4, 1))
    made.optimizer = torch.optim.SGD(made.model.parameters(), lr, 0.5)
    made.train, made.valid = run.shard(data.DataLoader(SAMPLES, 4, **options), data.DataLoader(SAMPLES, 16))
    run.track(model=made.model, optimizer=made.optimizer)
    return made


def step(run, made, x):
    loss = made.model(x).square().mean()
    made.optimizer.zero_grad()
    loss.backward()
    made.optimizer.step()
    run.record(loss=loss)


def train(run, made, epochs=2, after_batch=lambda numbers: None, after_epoch=lambda epoch: None):
    for epoch in run.epochs(epochs):
        for x, numbers in made.train:
            step(run, made, x)
            after_batch(numbers)
        for x, _ in made.valid:
            run.record(loss=made.model(x).square(), epoch=epoch)
        after_epoch(epoch)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_one_shard_equals_plain_pytorch(start, project, is_compiled):
    def script(run):
        torch.manual_seed(3)
        pictures = data.TensorDataset(torch.tensor(project.train["x"]), torch.tensor(project.train["y"]))
        loader, model = data.DataLoader(pictures, 8), small_cnn()
        loader = run.shard(loader) if run else loader
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        scheduler = lr_scheduler.OneCycleLR(optimizer, 0.01, 3 * len(loader))
        called = torch.compile(model, backend="aot_eager") if is_compiled else model
        if run:
            run.track(model=called, optimizer=optimizer, scheduler=scheduler)
        losses = []
        for _ in run.epochs(3) if run else range(3):
            for x, y in loader:
                losses.append(nn.functional.cross_entropy(called(x), y))
                optimizer.zero_grad()
                losses[-1].backward()
                optimizer.step()
                scheduler.step()
                if run:
                    run.record(loss=losses[-1])
        return model.state_dict(), torch.stack(losses)

    plain, sharded = script(None), script(start("--set merge.every=5"))
    torch.testing.assert_close(sharded, plain, atol=0, rtol=0)
    torch.testing.assert_close(project.weights(), dict(plain[0]), atol=0, rtol=0)
    sizes = torch.tensor([8.0] * 12 + [7])
    assert project.metrics()[-1]["train_loss"] == pytest.approx((plain[1][-13:] @ sizes).item() / 103)


def test_trained_parameters_get_the_outer_step_other_floats_the_mean_and_the_rest_is_shard_0s(start, project):
    run = start("-s 2 --set merge.outer.lr=2")
    loader = run.shard(data.DataLoader(torch.tensor([1.0, 1, 3, 3]), 2))
    trained, average, count, notes = nn.Parameter(torch.zeros(())), torch.zeros(()), torch.tensor(0), {}
    optimizer = torch.optim.SGD([trained], 1)
    run.track(trained=trained, average=average, count=count, notes=notes, optimizer=optimizer)
    for _ in run.epochs(1):
        for x in loader:
            trained.grad = -x[0]
            optimizer.step()
            average += x[0]
            count += int(x[0])
            notes["seen"] = (x[0].item(), x)
            run.record(loss=1)
    assert (trained, average, count, notes["seen"][0], notes["seen"][1][0]) == (4, 2, 1, 1, 2)


@pytest.mark.parametrize(
    ("options", "loader_options", "length", "used"),
    [({}, {}, 4, 50), ({}, {"drop_last": True}, 4, 48), ({"accumulate": 3}, {"shuffle": True}, 3, 36)],
)
def test_an_epoch_has_as_many_batches_as_len_says(start, options, loader_options, length, used):
    run = start("-s 3 --set merge.every=2", **options)
    made, seen = parts(run, **loader_options), []
    train(run, made, 1, lambda numbers: seen.extend(numbers.tolist()))
    assert len(made.train) == run.step == length
    assert len(seen) == len(set(seen)) == used


def test_epochs_of_fixed_length_go_on_through_the_data(start):
    run = start("-s 3 --set merge.every=1", steps_per_epoch=3)
    made, seen = parts(run, shuffle=True), []
    train(run, made, 25, lambda numbers: seen.extend(numbers.tolist()))
    assert len(set(seen[:48])) == 48
    assert np.bincount(seen).tolist() == [18] * 50


def test_a_subset_sampler_is_honoured(start):
    run = start("-s 2")
    made, seen = parts(run, sampler=data.SubsetRandomSampler(range(0, 50, 5))), []
    train(run, made, 1, lambda numbers: seen.extend(numbers.tolist()))
    assert sorted(seen) == list(range(0, 50, 5))


def test_loader_processes_read_each_sample_once_across_tasks(start, project):
    class Logged(data.TensorDataset):
        def __getitem__(self, index):
            with (project.folder / "reads").open("a") as log:
                print(index, file=log)
            return super().__getitem__(index)

    run = start("-s 2 --set merge.every=1")
    made, reads_at_batch = SimpleNamespace(model=nn.Linear(4, 1)), []
    made.optimizer = torch.optim.SGD(made.model.parameters(), 0.1)
    loader = run.shard(
        data.DataLoader(Logged(*SAMPLES.tensors), 5, num_workers=1, multiprocessing_context="fork")
    )
    run.track(model=made.model, optimizer=made.optimizer)
    for _ in run.epochs(1):
        for x, _ in loader:
            step(run, made, x)
            reads_at_batch.append(len(loader._queue.issued))
    assert sorted(map(int, (project.folder / "reads").read_text().split())) == list(range(50))
    assert min(reads_at_batch[:-1]) >= 1


@pytest.mark.parametrize("flags", ["-s 2 --set merge.every=3", "--set train.steps_per_epoch=30"])
def test_the_configs_loaders_give_what_the_built_in_worker_trains_on(start, project, flags):
    with h5py.File(project.folder / "train.h5", "a") as file:
        file["counts"] = np.moveaxis(np.abs(project.train["x"] * 99).astype("u2"), 1, -1)
    column = {"dataset": "counts", "channels": "last", "transform": "log1p", "scale": 2, "standardize": True}
    project.set(
        data={"inputs": [column], "valid": {"fraction": 0.2}},
        train={"optimizer": {"name": "sgd", "lr": 0.05}},
    )
    project.run(*flags.split(), work="built-in")
    del project.config["model"], project.config["train"]
    project.arguments([], "work")

    run = start(flags, config="config.yaml")
    torch.manual_seed(0)
    model = small_cnn()
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    loaders = run.loaders(batch_size=8)
    run.track(model=model, optimizer=optimizer)
    for _ in run.epochs(2):
        for loader in loaders:
            model.train(loader is loaders[0])
            for x, y in loader:
                loss = nn.functional.cross_entropy(model(x), y)
                if model.training:
                    optimizer.zero_grad()
                    loss.backward()
                    optimizer.step()
                run.record(loss=loss)
    torch.testing.assert_close(project.weights(), project.weights("built-in"), atol=1e-4, rtol=0)
    assert run.metrics["valid_loss"] == pytest.approx(project.metrics("built-in")[-1]["valid_loss"], abs=1e-4)


@pytest.mark.parametrize(("direction", "best", "last"), [("min", 1, 3), ("max", 5, 5)])
def test_any_metric_can_be_monitored(start, project, capfd, direction, best, last):
    run = start(
        f"--set train.monitor.name=epoch --set train.monitor.direction={direction} --set "
        "train.early_stopping=2"
    )
    train(run, parts(run), 5)
    assert len(project.metrics()) == last
    assert f"best.safetensors (epoch {best}, valid epoch" in capfd.readouterr().out


def test_a_resume_takes_more_epochs_and_an_edited_rate_unless_training_has_changed_that(
    start, project, capfd
):
    def rate_after(epochs, lr, work, gamma):
        run = start(work_dir=work)
        made = parts(run, lr)
        run.track(scheduler=(scheduler := lr_scheduler.ExponentialLR(made.optimizer, gamma)))
        train(run, made, epochs, after_epoch=lambda _: scheduler.step())
        return made.optimizer.param_groups[0]["lr"]

    assert [rate_after(1, 0.1, "a", 1), rate_after(2, 0.01, "a", 1)] == [0.1, 0.01]
    assert "warning" not in capfd.readouterr().err
    assert [rate_after(1, 0.1, "b", 0.5), rate_after(2, 0.01, "b", 0.5)] == [0.05, 0.025]
    assert "another optimizer[0].lr" in capfd.readouterr().err
    assert "train.epochs" in {json.loads(line)["key"] for line in (project.folder / "a/changes.jsonl").open()}


def test_a_resume_refuses_other_data(start, capfd):
    train(run := start(), parts(run), 1)
    with pytest.raises(SystemExit, match="2"):
        train(run := start(), parts(run, shuffle=True))
    assert "data.shuffle: false -> true" in capfd.readouterr().err


def test_start_weights_and_the_loaders_outside_the_epochs(start, project):
    save_file({"weight": torch.ones(1, 4), "bias": torch.ones(1)}, "start.safetensors")
    run = start("-s 2 --set model.weights=start.safetensors")
    made = parts(run, lr=0)
    assert torch.equal(next(iter(made.train))[0], X[:4])
    train(run, made)
    assert project.weights()["weight"].tolist() == [[1] * 4]
    assert sum(len(x) for x, _ in made.valid) == 50
    assert made.train.num_workers == 0
    with pytest.warns(UserWarning, match="changes nothing"):
        run.record(loss=1)


def test_validation_leaves_no_trace_in_the_buffers(start, project):
    run = start("-s 2")
    made = parts(run)
    run.track(norm=(norm := nn.BatchNorm1d(4)))
    for _ in run.epochs(1):
        for x, _ in made.train:
            step(run, made, x)
        for x, _ in made.valid:
            run.record(loss=norm(x))
    assert project.weights(name="norm")["num_batches_tracked"] == 0


def test_a_resume_after_the_last_training_task_still_enters_each_loop(start, project):
    def script(work, fails):
        made, counts = parts(run := start("-s 2", work_dir=work)), {"validated": 0}
        run.track(counts=counts)
        for _ in run.epochs(1):
            for x, _ in made.train:
                step(run, made, x)
            last_batch = x
            for x, _ in made.valid:
                counts["validated"] += 1
                run.record(loss=made.model(x))
            assert not fails, "the epoch's end fails"
        return len(last_batch), counts

    with pytest.raises(AssertionError, match="end fails"):
        script("work", fails=True)
    assert [script(work, fails=False) for work in ("work", "whole")] == [
        (4, {"validated": 0}),
        (5, {"validated": 0}),
    ]
    assert project.outcome() == project.outcome("whole")


def untracked_scheduler(made):
    made.scheduler = lr_scheduler.StepLR(made.optimizer, 9)
    return made.scheduler.step


def untracked_ema(made):
    made.ema = copy.deepcopy(made.model)
    return lambda: made.ema.weight.data.lerp_(made.model.weight.data, 0.1)


def untracked_optimizer(made):
    made.second = torch.optim.Adam(made.model.parameters())
    return made.second.step


def untracked_parameter(made):
    made.scale = nn.Parameter(torch.ones(1))
    made.optimizer.add_param_group({"params": [made.scale]})
    return lambda: None


@pytest.mark.parametrize("when", ["after_batch", "after_epoch"])
@pytest.mark.parametrize(
    ("mistake", "name"),
    [
        (untracked_scheduler, "made.scheduler"),
        (untracked_ema, "made.ema.weight"),
        (untracked_optimizer, "made.second"),
        (untracked_parameter, "made.scale"),
    ],
)
def test_untracked_state_is_an_error_that_names_it(start, project, mistake, name, when):
    made = parts(run := start())
    change = mistake(made)
    with pytest.raises(RuntimeError, match=rf"{name}.*run\.track"):
        train(run, made, **{when: lambda _: change()})
    assert not (project.folder / "work/metrics.jsonl").exists()


def test_gradients_that_are_left_over_are_an_error(start):
    made = parts(run := start("--set merge.every=3"))

    def accumulate():
        for _ in run.epochs(1):
            for x, _ in made.train:
                made.model(x).sum().backward()
                if (run.step + 1) % 2 == 0:
                    made.optimizer.step()
                    made.optimizer.zero_grad()
                run.record(loss=0)

    with pytest.raises(RuntimeError, match=r"left over after batch 3.*accumulate=N"):
        accumulate()


def test_a_plateau_rule_on_the_scripts_own_sum_is_an_error(start):
    made = parts(run := start())
    run.track(plateau=(plateau := lr_scheduler.ReduceLROnPlateau(made.optimizer)))
    with pytest.raises(RuntimeError, match=r"plateau was stepped with 0\.5"):
        train(run, made, after_epoch=lambda _: plateau.step(0.5))


@pytest.mark.parametrize(
    ("batches", "validates", "words"),
    [
        (lambda loader: [next(iter(loader))], True, "must reach its end"),
        (list, True, "before the next is fetched"),
        (iter, False, "over any validation loader"),
    ],
)
def test_a_loop_that_would_lose_batches_is_an_error(start, batches, validates, words):
    made = parts(run := start())

    def script():
        for _ in run.epochs(1):
            for x, _ in batches(made.train):
                step(run, made, x)
            for _ in made.valid if validates else ():
                pass

    with pytest.raises(RuntimeError, match=words):
        script()


def test_doubtful_state_gets_a_warning(start, capfd):
    samples = data.TensorDataset(X)
    samples.rng = np.random.default_rng(0)
    run = start()
    made = SimpleNamespace(model=nn.Linear(4, 1))
    made.optimizer = torch.optim.SGD(made.model.parameters(), 0.1)
    loader, patience = run.shard(data.DataLoader(samples, 8)), 0
    run.track(model=made.model, optimizer=made.optimizer)
    for _ in run.epochs(2):
        for _, (x,) in enumerate(loader):
            step(run, made, x)
        patience += 2
    said = capfd.readouterr().err
    assert [said.count(words) for words in ("dataset.rng is", "patience changes", "enumerate()")] == [1, 1, 1]


def replaced_ema(run, made):
    made.shadow = {"weight": made.model.weight.detach().clone()}
    return lambda: made.shadow.update(weight=made.shadow["weight"].lerp(made.model.weight.detach(), 0.1))


def counting_wrapper(run, made):
    made.noam = SimpleNamespace(optimizer=made.optimizer, steps=0)
    return lambda: setattr(made.noam, "steps", made.noam.steps + 1)


def own_sum(run, made):
    run.track(best=(best := {"loss": 9.0}))
    return lambda: best.update(loss=0.25)


def idle_optimizer(run, made):
    run.track(second=torch.optim.SGD(made.model.parameters()))
    return lambda: None


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (replaced_ema, "made.shadow['weight'] changes"),
        (counting_wrapper, "made.noam.steps changes"),
        (own_sum, "best has got a number"),
        (idle_optimizer, "second has gradients"),
    ],
)
def test_state_that_may_be_lost_gets_one_warning(start, capfd, mistake, words):
    made = parts(run := start())
    change = mistake(run, made)
    train(run, made, after_epoch=lambda _: change())
    (warning,) = [line for line in capfd.readouterr().err.splitlines() if "warning" in line]
    assert words in warning


def test_a_monitored_metric_that_is_not_recorded_is_an_error(start, capfd):
    with pytest.raises(SystemExit, match="1"):
        train(run := start(monitor="top5", direction="max"), parts(run))
    assert "train.monitor is top5, which" in capfd.readouterr().err


def test_an_optimizer_within_the_epochs_function_must_be_tracked(start):
    made = parts(run := start())

    def one_epoch():
        fresh = torch.optim.Adam(made.model.parameters())
        for x, _ in made.train:
            step(run, made, x)
            fresh.step()

    def script():
        for _ in run.epochs(1):
            one_epoch()

    with pytest.raises(RuntimeError, match=r"fresh \(Adam\)"):
        script()


def test_weights_may_change_before_the_loop_only_without_an_outer_step(start):
    def script(flags):
        made = parts(run := start(flags))
        for _ in run.epochs(1):
            made.model.weight.data.mul_(0.5)
            for x, _ in made.train:
                step(run, made, x)
            list(made.valid)

    script("-s 2 --set merge.outer.momentum=0")
    with pytest.raises(RuntimeError, match="before the training loop changes trained"):
        script("-s 2 --fresh")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sampler": data.WeightedRandomSampler([1] * 50, 50)}, "WeightedRandomSampler"),
        ({"sampler": data.RandomSampler(SAMPLES, num_samples=9)}, "RandomSampler"),
        ({"batch_sampler": [[0, 1]]}, "batch_sampler"),
    ],
)
def test_a_sampler_that_cannot_be_honoured_is_refused(start, options, words):
    with pytest.raises(ValueError, match=words):
        start().shard(data.DataLoader(SAMPLES, **options))


@pytest.mark.parametrize(
    "setting",
    ["train.optimizer.lr=1", "merge.optimizer_state=keep", "train.monitor=top5", "data.valid.fraction=0.1"],
)
def test_a_setting_that_a_script_would_ignore_is_refused(start, capfd, setting):
    with pytest.raises(SystemExit, match="2"):
        start("--set " + setting)
    assert ".".join(setting.split("=")[0].split(".")[:2]) + ": " in capfd.readouterr().err
