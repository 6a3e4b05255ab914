"""shardtrain-averager by hand, on files that the safetensors library wrote."""

import json
import os
import resource
import subprocess
from pathlib import Path

import psutil
import pytest
import torch
from harness import BIN, PATIENCE, require, run_program, wait_for
from reference import weighted_mean
from safetensors import safe_open
from safetensors.torch import load_file, save_file

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


@pytest.fixture
def average(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(inputs, *arguments, **options):
        names = [f"in-{index}" for index in range(len(inputs))]
        for name, tensors in zip(names, inputs, strict=True):
            save_file(tensors, name, metadata={"note": "kept"})
        done = run_program("shardtrain-averager", "-o", "out", *arguments, *names, **options)
        return load_file("out") if done.returncode == 0 else done.stderr

    return run


def assorted(seed):
    generator = torch.Generator().manual_seed(seed)
    return {str(dtype): torch.randn(7, 3, generator=generator).to(dtype) for dtype in FLOATS} | {
        "large": torch.randn(1_300_000, generator=generator),  # more than the averager holds at once
        "empty": torch.zeros(0, 4),
        "count": torch.tensor(2**60 + seed),
        "mask": torch.tensor([seed == 0, seed == 1, False]),
    }


def oddities():
    return {
        f"odd {dtype}": torch.tensor([-0.0, torch.inf, torch.nan, 0.1, 1e-40], dtype=dtype)
        for dtype in FLOATS
    }


def bits(tensor):
    return tensor.flatten().view(torch.uint8)


def test_one_input_comes_back_bit_for_bit(average, tmp_path):
    average([assorted(0) | oddities()], "--samples", 7)
    assert (tmp_path / "out").read_bytes() == (tmp_path / "in-0").read_bytes()


def test_floats_get_the_weighted_mean_and_integers_the_maximum(average):
    inputs = [assorted(seed) for seed in range(3)]
    merged = average(inputs, "--samples", "3,1,6")
    for name in [*map(str, FLOATS), "large", "empty"]:
        expected = weighted_mean([tensors[name] for tensors in inputs], [3, 1, 6]).to(inputs[0][name].dtype)
        torch.testing.assert_close(merged[name], expected, atol=0, rtol=0)
    assert merged["count"] == 2**60 + 2
    assert merged["mask"].tolist() == [True, True, False]
    with safe_open("out", "pt") as file:
        assert file.metadata() == {"note": "kept"}


def test_a_model_too_large_to_sum_early_is_read_from_the_disk_as_its_inputs_arrive(average):
    inputs = [dict.fromkeys(["w", "optimizer/w/exp_avg"], value) for value in (0.1, 0.7)]
    inputs = [{name: torch.full((25_000_000,), value) for name, value in each.items()} for each in inputs]
    whole = average(inputs, "--samples", "1,2", "--drop-optimizer-state")
    with Path("in-0").open("rb") as file:
        os.fsync(file)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        before = psutil.Process().io_counters().read_bytes
        file.read(1)
        require(psutil.Process().io_counters().read_bytes > before, "a temporary directory on a disk")

    with Path("list").open("w", buffering=1) as arrivals:
        averager = psutil.Popen(
            [
                BIN / "shardtrain-averager",
                "-o",
                "early",
                "--shards=2",
                "--arrivals=list",
                "--drop-optimizer-state",
            ]
        )
        try:
            arrivals.write("1 in-0\n")
            wait_for(lambda: averager.io_counters().read_bytes > 99e6, "the first input to be read")
            assert averager.memory_info().rss < 300e6
            wait_for(lambda: averager.status() == psutil.STATUS_SLEEPING, "it to wait for the next")
            assert averager.io_counters().read_bytes < 150e6
        finally:
            arrivals.write("2 in-1\n\n")
    assert averager.wait(PATIENCE) == 0
    assert torch.equal(load_file("early")["w"], whole["w"])


@pytest.mark.parametrize("is_damaged", [False, True])
def test_sums_that_exceed_the_memory_wait_in_a_temporary_file(average, tmp_path, is_damaged):
    average([{"w": torch.rand(25_000_000)} for _ in range(3)])
    names, samples = [f"in-{number % 3}" for number in range(10)], range(1, 11)
    run_program("shardtrain-averager", "-o", "whole", "--samples", ",".join(map(str, samples)), *names)
    require(
        subprocess.check_output(["stat", "-fc%T", tmp_path], text=True) != "tmpfs\n",
        "a temporary directory on a disk",
    )
    (tmp_path / "scratch").mkdir()
    lines = [f"{count} {name}\n" for count, name in zip(samples, names, strict=True)]
    with Path("list").open("w", buffering=1) as arrivals:
        command = [BIN / "shardtrain-averager", "-o", "early", "--shards=10", "--arrivals=list"]
        averager = psutil.Popen(command, env=os.environ | {"TMPDIR": str(tmp_path / "scratch")})
        try:
            arrivals.write("".join(lines[:9]))
            wait_for(lambda: averager.io_counters().read_chars >= 9e8, "nine inputs to be summed")
            assert averager.memory_info().rss < 300e6
            assert averager.io_counters().write_chars > 100e6
            assert list((tmp_path / "scratch").iterdir()) == []
            links = Path(f"/proc/{averager.pid}/fd").iterdir()
            with next(link for link in links if "/scratch/" in str(link.readlink())).open("r+b") as sums:
                sums.seek(100_000)
                sums.write(b"damage" * 100 * is_damaged)
        finally:
            arrivals.write(lines[9] + "\n")
    assert averager.wait(PATIENCE) == 0
    assert Path("early").read_bytes() == Path("whole").read_bytes()


def test_an_input_of_no_samples_does_not_count(average):
    assert average([{"w": torch.tensor([torch.nan])}, {"w": torch.ones(1)}], "--samples", "0,5")["w"] == 1


def test_a_tensor_that_no_input_changed_stays_exactly_as_it_was(average):
    frozen = assorted(0) | oddities()
    save_file(frozen, "start")
    for arguments in ([], ["--start", "start", "--outer-state", "state", "--momentum", 0.9, "--lr", 0.7]):
        merged = average([frozen] * 3, "--samples", "3,7,11", *arguments)
        assert all(torch.equal(bits(merged[name]), bits(frozen[name])) for name in frozen)


def test_optimizer_state_is_averaged_over_the_inputs_that_have_it(average):
    inputs = [{"w": torch.full((2,), value + 1j)} for value in (1, 2, 6)]
    inputs[0]["optimizer/w/first"] = torch.ones(3)
    inputs[1]["optimizer/w/later"], inputs[2]["optimizer/w/later"] = torch.tensor([1.0]), torch.tensor([4.0])
    merged = {name: value.tolist() for name, value in average(inputs, "--samples", "1,1,2").items()}
    assert merged == {"w": [3.75 + 1j] * 2, "optimizer/w/first": [1] * 3, "optimizer/w/later": [3]}


@pytest.mark.parametrize(("momentum", "rate"), [("auto", 1), (0.9, 0.7)])
def test_outer_momentum_over_several_merges(average, momentum, rate):
    torch.manual_seed(0)
    names = ["weight", "norm.running_var", "table", "optimizer/weight/exp_avg", "optimizer/weight/step"]
    start, velocity, samples = {name: torch.randn(5) for name in names}, 0, [4, 3, 2, 1]
    for merge in range(12):
        save_file(start, "start")
        inputs = [{name: value + 0.1 * torch.randn(5) for name, value in start.items()} for _ in samples]
        options = ["--start", "start", "--outer-state", "state", "--momentum", momentum, "--lr", rate]
        merged = average(inputs, "--samples", "4,3,2,1", "--buffer", "tab*", *options)

        expected = {name: weighted_mean([tensors[name] for tensors in inputs], samples) for name in names}
        expected["optimizer/weight/step"] = torch.stack([t["optimizer/weight/step"] for t in inputs]).amax(0)
        m = min(merge / (merge + 3), 0.75) if momentum == "auto" else momentum
        change = start["weight"] - expected["weight"]
        velocity = m * velocity + change
        expected["weight"] = start["weight"] - rate * (change + m * velocity)
        torch.testing.assert_close(merged, expected, atol=1e-6, rtol=0, check_dtype=False)
        start = {name: value.clone() for name, value in merged.items()}


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        ({"a": torch.ones(2)}, "in-1 lacks tensor 'b', which in-0 has"),
        (
            {"a": torch.ones(2), "b": torch.ones(3), "c": torch.ones(1)},
            "in-1 has tensor 'c', which in-0 lacks",
        ),
        ({"a": torch.ones(2), "b": torch.ones(1, 3)}, "in-1: tensor 'b' has shape [1, 3], but [3] in in-0"),
        ({"a": torch.ones(2), "b": torch.ones(3).half()}, "in-1: tensor 'b' has type F16, but F32 in in-0"),
    ],
)
def test_files_that_disagree_are_refused_by_name(average, tmp_path, other, expected):
    (tmp_path / "out").write_text("earlier")
    assert expected in average([{"a": torch.ones(2), "b": torch.ones(3)}, other], status=2)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in-0", "in-1", "out"]
    assert (tmp_path / "out").read_text() == "earlier"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--samples", "1,2,3"], "expected 2 numbers"),
        (["--samples", "1,-2"], "found '-2'"),
        (["--samples", "0,0"], "every input has a weight of 0"),
        (["--momentum", "1.5"], "found '1.5'"),
        (["--momentum", "0.5", "--start", "in-0"], "needs --outer-state"),
        (["--outer-state", "state"], "needs --start"),
        (["--orthogonalize", "--start", "in-0"], "--orthogonalize needs --outer-state"),
        (["--start", "in-0", "--outer-state", "./in-1"], "in-1 cannot be both weights and the outer state"),
        (["--start", "in-0", "--outer-state", "other"], "other is not an outer state"),
        (["--buffer", "*.running_mean"], "matches no tensor"),
        (["--start", "in-0", "--outer-state", "typo", "--outer-state-out", "new"], "cannot open typo"),
    ],
)
def test_wrong_usage(average, arguments, expected):
    save_file({"w": torch.ones(1)}, "other")
    assert expected in average([{"w": torch.ones(1)}] * 2, *arguments, status=2)


def test_inputs_may_order_their_tensors_differently(average, tmp_path):
    entry = {"dtype": "F32", "shape": [1]}
    header = json.dumps(
        {"b": entry | {"data_offsets": [0, 4]}, "a": entry | {"data_offsets": [4, 8]}}
    ).encode()
    values = torch.tensor([30.0, 3.0]).numpy().tobytes()
    (tmp_path / "reversed").write_bytes(len(header).to_bytes(8, "little") + header + values)
    merged = average([{"a": torch.tensor([1.0]), "b": torch.tensor([10.0])}], "reversed")
    assert (merged["a"], merged["b"]) == (2, 20)


def test_it_loads_no_large_library_as_it_starts_once_a_round():
    loaded = run_program("shardtrain-averager", env={"LD_TRACE_LOADED_OBJECTS": "1"}).stdout
    assert "libstdc++" in loaded
    assert [name for name in ("protobuf", "absl", "hdf5", "torch", "yaml") if f"lib{name}" in loaded] == []


def test_memory_and_open_files_do_not_grow_with_the_inputs(tmp_path):
    save_file({"w": torch.randn(3_000_000)}, tmp_path / "in")

    def merge(inputs):
        def confine():
            resource.setrlimit(resource.RLIMIT_DATA, (32 << 20, 32 << 20))
            resource.setrlimit(resource.RLIMIT_NOFILE, (16, 16))

        run_program("shardtrain-averager", "-o", "out", *["in"] * inputs, cwd=tmp_path, preexec_fn=confine)
        assert (tmp_path / "out").read_bytes() == (tmp_path / "in").read_bytes()

    merge(2)
    merge(100)  # 1.2 GB of inputs
