#!/usr/bin/env python3
"""Measures the tables of docs/performance.md again, and writes them there.

A comment above each table holds the command that prints it. All of them take over an hour:

    scripts/build all && scripts/python scripts/idx_to_hdf5.py && scripts/python bench/write_tables.py
"""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

import psutil
import torch

ROOT = Path(__file__).resolve().parents[1]
MACHINE = "the machine"


def machine() -> str:
    cpu = dict(re.findall(r"^(.*?)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M))
    return (
        "| Processor | Cores | Memory | PyTorch and LibTorch |\n|---|---|---|---|\n"
        f"| {cpu['model name']}, family {cpu['cpu family']}, model {cpu['model']} "
        f"| {len(os.sched_getaffinity(0))} | {psutil.virtual_memory().total / 2**30:.0f} GiB "
        f"| {torch.__version__} |\n"
    )


def write_table(page: Path, command: str, table: str) -> None:
    if not re.fullmatch(r"(\|.*\|\n){3,}", table):
        raise SystemExit(f"{command} did not print one table:\n{table}")
    mark = f"<!-- {command} -->\n\n"
    page.write_text(re.sub(re.escape(mark) + r"(\|.*\n)*", lambda _: mark + table, page.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", help="runs only the commands that contain one of these")
    parser.add_argument("--page", type=Path, default=ROOT / "docs/performance.md")
    given = parser.parse_args()
    if not given.words:
        write_table(given.page, MACHINE, machine())
    elif machine() not in given.page.read_text():
        parser.error("the page is from another machine, so all of its tables must be measured")
    os.environ |= {"PYTHONPATH": f"{ROOT}/python", "PATH": f"{ROOT}/build/bin:{os.environ['PATH']}"}
    for command in re.findall(r"^<!-- (\S+\.py.*) -->$", given.page.read_text(), re.M):
        if not given.words or any(word in command for word in given.words):
            print(command, flush=True)
            table = subprocess.check_output([sys.executable, *command.split()], cwd=ROOT, text=True)
            write_table(given.page, command, table)


if __name__ == "__main__":
    main()
