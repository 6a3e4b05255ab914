"""dtrain's rules for sharding and merging, written as plainly as possible."""

import math


def cut_into_shards(lines, shards):
    size = len(lines) // shards
    return [lines[s * size : (s + 1) * size if s < shards - 1 else None] for s in range(shards)]


def total(values):
    """From left to right; sum() compensates for rounding."""
    result = 0.0
    for value in values:
        result += value
    return result


NORMS = {
    "l0": lambda column, n: int(len(column) == n),
    "l1": lambda column, n: total(map(abs, column)),
    "l2": lambda column, n: math.sqrt(total(value * value for value in column)),
    "linfty": lambda column, n: max(map(abs, column)),
    "mean": lambda column, n: total(column) / n,
    "median": lambda column, n: sorted(column + [0] * (n - len(column)))[n // 2],
}


def merge(shards, rule, n=None):
    """The (name, value) pairs in the order of the merged file."""
    norm, method, number = rule.split()
    n = n or len(shards)
    columns = {}
    for weights in shards:
        for name, value in weights.items():
            columns.setdefault(name, []).append(value)
    score = {name: NORMS[norm](column, n) for name, column in columns.items()}
    if method == "cut":
        names = [name for name in columns if abs(score[name]) >= float(number)]
    else:
        names = sorted(columns, key=lambda name: (-score[name], name.encode()))[: int(number)]
    return [(name, total(columns[name]) / n) for name in names]


def parse_merged(content):
    rows = (line.split("\t") for line in content.decode().split("\n")[:-1])
    return [(name, float(value)) for name, value in rows]
