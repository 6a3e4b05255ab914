"""How the kit's installer and gpu-check handle faults. scripts/rehearse-kit runs both in full."""

import importlib.util
import json
import os
import shutil
import sys

from clusters import write_script
from harness import BIN, ROOT, run_program


def refusal(tmp_path, *python_options, **variables):
    installer = ROOT / "scripts/kit/install.py"
    done = run_program(
        sys.executable, *python_options, installer, tmp_path / "prefix", env=os.environ | variables, status=2
    )
    assert "Traceback" not in done.stderr
    return done.stderr


def test_a_missing_or_old_compiler_is_named(tmp_path):
    assert "no C++ compiler named g++; install g++ 11 or later" in refusal(
        tmp_path, PATH=str(tmp_path), CXX=""
    )
    write_script(tmp_path / "old", "echo 8.5.0")
    assert "is version 8.5.0; install g++ 11" in refusal(tmp_path, CXX=str(tmp_path / "old"))
    assert not (tmp_path / "prefix").exists()


def test_a_missing_or_old_pytorch_is_named(tmp_path):
    assert "cannot import torch (No module named 'torch')" in refusal(tmp_path, "-S")
    (tmp_path / "torch.py").write_text("__version__ = '2.9.1+cu128'")
    said = refusal(tmp_path, PYTHONPATH=str(tmp_path))
    assert "PyTorch 2.9.1+cu128, which is too old; activate an environment with PyTorch 2.10 or later" in said
    assert not (tmp_path / "prefix").exists()


def test_a_prefix_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "prefix").mkdir()
    (tmp_path / "prefix/thesis.tex").touch()
    assert "holds other files" in refusal(tmp_path)
    assert [path.name for path in (tmp_path / "prefix").iterdir()] == ["thesis.tex"]


def test_the_installer_makes_the_package_importable_or_says_how_to(tmp_path):
    run_program(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    (packages,) = tmp_path.glob("venv/lib/python*/site-packages")
    folder = tmp_path / "a prefix"
    (folder / "shardtrain").mkdir(parents=True)
    (folder / "shardtrain/__init__.py").write_text("print('from the kit')")

    def offer():
        code = f"from install import *; print(offer_package(Path({str(folder)!r})))"
        return run_program(python, "-c", code, cwd=ROOT / "scripts/kit").stdout

    assert "PYTHONPATH" not in offer()
    assert run_program(python, "-c", "import shardtrain").stdout == "from the kit\n"

    advice = f"To import shardtrain, set PYTHONPATH='{folder}'"
    (packages / "shardtrain.py").touch()
    assert f"but Python finds {packages}/shardtrain.py. {advice}" in offer()
    shutil.rmtree(packages)
    assert f"Cannot write {packages}/shardtrain.pth (No such file or directory). {advice}" in offer()


def gpu_check(tmp_path, *arguments, status):
    return run_program(sys.executable, ROOT / "bench/gpu_check.py", *arguments, cwd=tmp_path, status=status)


def test_gpu_check_goes_on_past_a_failing_stage_and_keeps_earlier_results(tmp_path):
    (tmp_path / "bin").mkdir()
    write_script(
        tmp_path / "bin/orchestrate",
        f'[[ ! -e {tmp_path}/broken ]] || {{ rm {tmp_path}/broken; echo "it broke" >&2; exit 1; }}\n'
        f'exec {BIN}/orchestrate "$@"',
    )
    (tmp_path / "broken").touch()
    options = ["--prefix", tmp_path, "--device", "cpu"]
    printed = gpu_check(tmp_path, *options, "python", "weights", status=1).stdout
    assert "failed: python\n" in printed
    assert "| loading and saving |" in printed
    first = json.loads((tmp_path / "gpu-check.json").read_text())["stages"]
    assert "it broke" in "".join(first["python"]["log"])

    assert "passed: python weights\n" in gpu_check(tmp_path, *options, "python", status=0).stdout
    assert json.loads((tmp_path / "gpu-check.json").read_text())["stages"]["weights"] == first["weights"]


def test_gpu_check_overwrites_no_other_file_and_needs_an_installation(tmp_path):
    assert "name an installation with --prefix" in gpu_check(tmp_path, "--prefix", tmp_path, status=2).stderr
    (tmp_path / "notes").write_text("mine")
    done = gpu_check(tmp_path, "--prefix", BIN.parent, "--device", "cpu", "-o", "notes", status=2)
    assert "is not a results file of this device" in done.stderr
    assert (tmp_path / "notes").read_text() == "mine"


def test_a_stage_that_hangs_is_ended_and_keeps_its_figures():
    specification = importlib.util.spec_from_file_location("gpu_check", ROOT / "bench/gpu_check.py")
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    stage = module.run_stage(["-c", "import time; print('figure 1'); time.sleep(600)"], {}, seconds=2)
    assert (stage["outcome"], stage["figures"]) == ("timed out", [1])
