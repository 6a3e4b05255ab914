"""Checks an installation on this host's GPU, and measures it beside PyTorch.

Each stage makes its own data and ends within ten minutes. A stage that fails does not stop the others.
The results file keeps what earlier calls found, so the stages can be run a few at a time:

    scripts/gpu-check --prefix PREFIX demo tests precision
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
STAGE_SECONDS = 570
FIGURE_MARK = "figure "

PYTEST = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short"]
TABLE = [str(ROOT / "bench/gpu_table.py")]
STAGES = {
    "demo": [*PYTEST, "tests/gpu/test_demo_on_device.py"],
    "tests": [*PYTEST, "tests/gpu/test_training_on_device.py"],
    "precision": [*PYTEST, "tests/gpu/test_precision_on_device.py"],
    "resume": [*PYTEST, "tests/gpu/test_resume_on_device.py"],
    "sharing": [*PYTEST, "tests/gpu/test_sharing_a_device.py"],
    "python": [*PYTEST, "tests/gpu/test_python_worker_on_device.py"],
    **{name: [*TABLE, name] for name in ("cosmoflow", "mlp", "cnn", "script", "weights")},
}


def describe_host(programs: Path, device: str) -> dict[str, str]:
    """Raises a ValueError that says what is missing."""
    if not (programs / "orchestrate").is_file():
        raise ValueError(f"there is no {programs / 'orchestrate'}; name an installation with --prefix")
    # A process of its own, so that this one holds none of the GPU's memory.
    name = "torch.cuda.get_device_name()" if device == "cuda" else "'CPU'"
    code = f"import h5py, pytest, safetensors, torch; print(torch.__version__); print({name})"
    probe = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    if probe.returncode != 0:
        raise ValueError(
            f"{sys.executable} needs h5py, pytest, safetensors, PyTorch, and a GPU unless --device is cpu: "
            + probe.stderr.strip().rpartition("\n")[2]
        )
    pytorch, card = probe.stdout.splitlines()[-2:]
    cores = str(len(os.sched_getaffinity(0)))
    return {"device": card, "pytorch": pytorch, "cores": cores, "programs": str(programs)}


def run_stage(
    arguments: list[str], variables: dict[str, str], seconds: float = STAGE_SECONDS
) -> dict[str, Any]:
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            [sys.executable, "-u", *arguments],
            cwd=ROOT,
            env=os.environ | variables | {"TMPDIR": scratch},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            preexec_fn=os.setpgrp,
        )
        try:
            outcome = "passed" if process.wait(seconds) == 0 else "failed"
        except subprocess.TimeoutExpired:
            outcome = "timed out"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        log.seek(0)
        lines = log.read().splitlines()
    return {
        "outcome": outcome,
        "date": time.strftime("%F %T UTC", time.gmtime()),
        "seconds": round(time.monotonic() - started, 1),
        "figures": [
            json.loads(line.removeprefix(FIGURE_MARK)) for line in lines if line.startswith(FIGURE_MARK)
        ],
        "log": [line for line in lines if not line.startswith(FIGURE_MARK)][-300:],
    }


def read_results(path: Path, host: dict[str, str]) -> dict[str, Any]:
    """Figures of different cards or installations must not end up in one table."""
    if not path.exists():
        return {"host": host, "stages": {}}
    with contextlib.suppress(ValueError, KeyError, TypeError):
        results: dict[str, Any] = json.loads(path.read_text())
        if results["host"] == host:
            return results
    raise ValueError(f"{path} is not a results file of this device and installation; choose another with -o")


def write_results(path: Path, results: dict[str, Any]) -> None:
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text(json.dumps(results, indent=1) + "\n")
    partial.replace(path)


def print_table(results: dict[str, Any]) -> None:
    host = results["host"]
    print(f"\n{host['device']}, {host['cores']} cores, PyTorch {host['pytorch']}\n")
    print("| Work | Figure | Measured | Target on a GPU |\n|---|---|---|---|")
    for name in STAGES:
        for figure in results["stages"].get(name, {}).get("figures", []):
            print("| {work} | {name} | {measured} | {target} |".format(**figure))
    outcomes = {name: results["stages"].get(name, {}).get("outcome", "not run") for name in STAGES}
    print()
    for outcome in dict.fromkeys(outcomes.values()):
        print(f"{outcome}: {' '.join(name for name in STAGES if outcomes[name] == outcome)}")


def main() -> int:
    for ending in (signal.SIGTERM, signal.SIGHUP):  # Exiting by exception also ends the current stage.
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    parser = argparse.ArgumentParser(
        "gpu-check", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"of {', '.join(STAGES)}; all by default")
    parser.add_argument("--prefix", type=Path, default=ROOT / "build/cuda", help="the folder that holds bin/")
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda", help="cpu rehearses, at small sizes"
    )
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu-check.json"), help="the results file")
    parser.add_argument(
        "--fashion-mnist",
        type=Path,
        metavar="FOLDER",
        help="its IDX files; by default Debian's, or else synthetic pictures",
    )
    options = parser.parse_intermixed_args()
    programs = options.prefix.absolute() / "bin"
    try:
        if unknown := set(options.stages) - set(STAGES):
            raise ValueError(f"there is no stage {min(unknown)}; choose from {', '.join(STAGES)}")
        host = describe_host(programs, options.device)
        results = read_results(options.output, host)
        write_results(options.output, results)
    except (ValueError, OSError) as error:
        parser.exit(2, f"gpu-check: {error}\n")

    variables = {"SHARDTRAIN_BIN": str(programs), "SHARDTRAIN_DEVICE": options.device}
    if options.fashion_mnist:
        variables["SHARDTRAIN_FASHION_MNIST"] = str(options.fashion_mnist.absolute())
    chosen = options.stages or list(STAGES)
    for name in chosen:
        stage = results["stages"][name] = run_stage(STAGES[name], variables)
        write_results(options.output, results)
        shown = stage["log"][-1 if stage["outcome"] == "passed" else -25 :]
        print(f"{name}: {stage['outcome']} after {stage['seconds']:.0f} s", *shown, sep="\n    ", flush=True)
    print_table(results)
    print(f"results: {options.output}")
    return 0 if all(results["stages"][name]["outcome"] == "passed" for name in chosen) else 1


if __name__ == "__main__":
    sys.exit(main())
