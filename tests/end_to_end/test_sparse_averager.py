"""shardtrain-averager by hand, on dtrain's sparse text weights."""

import gzip
import random
from pathlib import Path

import pytest
import torch
from harness import run_program
from safetensors.torch import save
from sparse_reference import NORMS, merge, parse_merged

TENSORS = save({"w": torch.ones(2)})
PACKED = gzip.compress("".join(f"f{i} {i}\n" for i in range(1000)).encode())


@pytest.fixture
def average(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(contents, *arguments, **options):
        names = [f"in-{index}" for index in range(len(contents))]
        for name, content in zip(names, contents, strict=True):
            Path(name).write_bytes(content)
        done = run_program("shardtrain-averager", "-o", "out", *arguments, *names, **options)
        if done.returncode == 0:
            return parse_merged(Path("out").read_bytes())
        assert sorted(path.name for path in Path().iterdir()) == names
        assert done.stderr.count("\n") == 1
        return done.stderr

    return run


def random_shards(count, features=300):
    """Half of the values are small whole numbers, so that many scores tie."""
    rng = random.Random(count)
    names = [f"{rng.choice(['f', 'Rule:ä|', '#'])}{index}" for index in range(features)]
    return [
        {
            name: rng.choice([rng.gauss(0, 1), rng.randint(-2, 2)])
            for name in rng.sample(names, 2 * features // 3)
        }
        for _ in range(count)
    ]


def as_text(weights):
    return "".join(f"{name}\t{value!r}\n" for name, value in weights.items()).encode()


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize(("inputs", "shards"), [(1, 1), (4, 4), (5, 5), (5, 6)])
def test_every_norm_and_selection_equals_the_reference(average, norm, inputs, shards):
    weights = random_shards(inputs)
    for selection in ("select_k 70", "select_k 100000", "cut 1", "cut 0"):
        rule = f"{norm} {selection}"
        merged = average([*map(as_text, weights)], "--select", rule, "--shards", shards)
        assert merged == merge(weights, rule, shards)


def test_a_merge_worked_by_hand(average):
    shards = [b"b 3\nlow -9\na 4\n", b"a 3\nb 4\nc 1\n"]
    assert average(shards) == [("low", -4.5), ("a", 3.5), ("b", 3.5), ("c", 0.5)]
    assert average(shards, "--select", "mean select_k 1") == [("a", 3.5)]
    assert average(shards, "--select", "mean cut 3.5") == [("b", 3.5), ("low", -4.5), ("a", 3.5)]


@pytest.mark.parametrize(
    "save_as",
    [
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: text.rstrip(),
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: b"\n" + text.replace(b"\t", b"  \t ").replace(b"\n", b" \n\n "),
        gzip.compress,
        lambda text: gzip.compress(text[:1001]) + gzip.compress(b"") + gzip.compress(text[1001:]),
    ],
    ids=["CRLF", "no final newline", "BOM", "white space", "gzip", "joined gzip"],
)
def test_files_as_they_are_really_saved(average, save_as):
    weights = random_shards(2, features=45_000)  # several of the reader's blocks
    merged = average([save_as(as_text(shard)) for shard in weights], "--select", "l1 cut 0")
    assert merged == merge(weights, "l1 cut 0")


def test_spellings_of_numbers_and_a_very_long_name(average):
    name = "n" * 600_000
    merged = average([f"a +1.5\nb -.5E+1\nc 1e-999\n{name} 5e-324\n".encode()], "--select", "l1 cut 0")
    assert merged == [("a", 1.5), ("b", -5), ("c", 0), (name, 5e-324)]


def test_names_are_told_apart_where_32_bit_hashes_would_collide(average):
    count = 300_000
    merged = average(["".join(f"f{i} {i}\n" for i in range(count)).encode()], "--select", "l0 cut 0")
    assert merged == [(f"f{i}", i) for i in range(count)]


def test_an_empty_file_is_a_shard_without_features(average):
    assert average([b"", b"a 3\n", gzip.compress(b"")]) == [("a", 1)]
    assert average([b"", b""]) == []


def test_joined_shards_may_come_through_a_pipe(average):
    weights = random_shards(3)
    joined = b"".join(map(as_text, weights)).decode()
    merged = average([], "--select", "median select_k 50", "--shards", 3, "/dev/stdin", input=joined)
    assert merged == merge(weights, "median select_k 50")


def test_an_output_named_gz_is_gzipped(tmp_path):
    weights = random_shards(1, features=45_000)
    (tmp_path / "in").write_bytes(as_text(weights[0]))
    run_program("shardtrain-averager", "-o", "out.gz", "--select", "l2 cut 0", "in", cwd=tmp_path)
    assert parse_merged(gzip.decompress((tmp_path / "out.gz").read_bytes())) == merge(weights, "l2 cut 0")


@pytest.mark.parametrize(
    "line", [b"name", b"b 1 2", b"b 1,5", b"b 1.5x", b"b nan", b"b -inf", b"b 1e999", b"b 0x10", b"b 1\rc 2"]
)
def test_a_bad_line_is_named(average, line):
    errors = average([b"a 1\n", b"a 1\n\n" + line + b"\nz 1\n"], status=2)
    assert "in-1:3: expected a name and a finite number, found" in errors


@pytest.mark.parametrize(
    ("contents", "arguments", "expected"),
    [
        ([b"a 1\nb 1\na 2\n", b""], [], "in-0:3: 'a' appears twice"),
        ([b"a 1\na 1\na 1\n"], ["--shards", 2], "in-0:3: 'a' has more values than the 2 shards"),
        ([b"a 1e308\n"] * 2, [], "in-1:1: 'a' has a sum that is too large"),
        ([b"a 1" + b"\n" * 2000 + b"\0\0b 1\n"], [], "in-0:2001: expected a name"),
        (["a 1\n".encode("utf-16")], [], "is it UTF-16"),
        ([PACKED[:-4]], [], "cannot read in-0 as gzip: it is cut short"),
        ([PACKED[:500]], [], "cannot read in-0 as gzip: it is cut short"),
        ([PACKED[:-8] + bytes(8)], [], "cannot read in-0 as gzip: incorrect data check"),
        ([PACKED + b"late 1\n"], [], "cannot read in-0 as gzip"),
        ([b"a 1\n"], ["typo"], "cannot open typo"),
        ([b"a 1\n"], ["."], "found a directory"),
        ([TENSORS, b"a 1\n"], [], "in-1 is text and in-0 is safetensors"),
        ([TENSORS], ["--select", "l2 cut 0"], "--select is for text weights"),
        ([b"a 1\n"], ["--samples", 1], "--samples is for safetensors files"),
        ([b"a 1\n"] * 2, ["--shards", 1], "expected at least 2"),
        ([b"a 1\n"], ["--select", "l2"], "expected 'NORM select_k K'"),
        ([b"a 1\n"], ["--select", "l3 cut 1"], "unknown norm 'l3'"),
        ([b"a 1\n"], ["--select", "l2 top 1"], "expected select_k or cut"),
        ([b"a 1\n"], ["--select", "l2 select_k 0"], "found '0'"),
        ([b"a 1\n"], ["--select", "l2 select_k 1.5"], "found '1.5'"),
        ([b"a 1\n"], ["--select", "l2 cut much"], "found 'much'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_merged_is_refused(average, contents, arguments, expected):
    assert expected in average(contents, *arguments, status=2)


@pytest.mark.parametrize(
    ("damaged", "expected"),
    [
        (b"", "it has only 0 bytes"),
        (TENSORS[:3], "it has only 3 bytes"),
        (TENSORS[:20], "announces a header"),
        (TENSORS[:-1], "it is cut short"),
        (b"\xff" * 8 + TENSORS[8:], "announces a header"),
        (TENSORS[:8] + b"?" + TENSORS[9:], "its header is malformed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_safetensors_file_is_not_taken_for_text(average, damaged, expected):
    errors = average([TENSORS, damaged], status=2)
    assert "cannot read in-1 as safetensors" in errors
    assert expected in errors
