"""An installed prefix and an installed wheel, away from the checkout.

scripts/check-install covers the conda package and a clone, and scripts/check-wheel Slurm and other PyTorches.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from harness import ROOT, run_program
from test_script import SMALL

ENVIRONMENT = Path(sys.executable).parent
PROGRAMS = ["orchestrate", "shardtrain-worker", "shardtrain-averager"]


def cmake(*arguments):
    subprocess.run(
        [ENVIRONMENT / "cmake", *arguments], check=True, env=os.environ | {"CXX": str(ENVIRONMENT / "g++")}
    )


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    cmake("--install", ROOT / "build", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved prefix")


def test_a_moved_prefix_trains_the_demo(prefix, tmp_path):
    run_program(
        prefix / "bin/shardtrain-demo", "-e", 2, cwd=tmp_path, env={"PATH": f"{ENVIRONMENT}:/usr/bin:/bin"}
    )
    work = tmp_path / "shardtrain-demo/work"
    first, second = map(json.loads, (work / "metrics.jsonl").read_text().splitlines())
    assert second["train_loss"] < first["train_loss"] < 0.3
    assert "/moved\\ prefix/bin/shardtrain-worker" in (work / "logs/worker-1-1.log").read_text()


def test_the_package_in_a_moved_prefix_has_the_worker_at_hand(prefix):
    link = prefix / "share/shardtrain/python/shardtrain/bin/shardtrain-worker"
    assert link.samefile(prefix / "bin/shardtrain-worker")


def test_no_program_looks_for_libraries_in_the_current_directory_or_an_old_build_tree(prefix):
    for tree in (ROOT / "build", prefix):
        for file in [
            *(tree / "bin" / name for name in PROGRAMS),
            *(tree / f"lib/shardtrain/libshardtrain-{name}.so" for name in ("mpi", "torch")),
        ]:
            folders = run_program(ENVIRONMENT / "patchelf", "--print-rpath", file).stdout.strip().split(":")
            assert all(folder.startswith(("/", "$ORIGIN/")) for folder in folders), (file, folders)
            assert tree != prefix or not any(
                Path(folder).is_relative_to(ROOT / "build") for folder in folders
            )


def test_a_worker_names_a_libtorch_library_that_is_missing_or_of_another_build(prefix, project):
    copied = shutil.copytree(prefix / "bin", project.folder / "bin")
    said = project.run(program=copied / "shardtrain-worker", status=2).stderr
    assert re.search(r"cannot load LibTorch on \S+: libshardtrain-torch.so: .*No such file", said)

    library = shutil.copytree(prefix / "lib", project.folder / "lib") / "shardtrain/libshardtrain-torch.so"
    library.write_bytes(re.sub(rb"0\.1\.0\+\w{10}", b"0.1.0+0123456789", library.read_bytes()))
    said = project.run(program=copied / "shardtrain-worker", status=2).stderr
    assert "its libshardtrain-torch.so is 0.1.0+0123456789" in said


def test_plugins_build_against_its_cmake_package(prefix, project):
    built = project.folder / "plugins"
    cmake(
        "-S",
        prefix / "share/shardtrain/examples",
        "-B",
        built,
        f"-DCMAKE_PREFIX_PATH={prefix}",
        "-GNinja",
        f"-DCMAKE_MAKE_PROGRAM={ENVIRONMENT / 'ninja'}",
    )
    cmake("--build", built)
    records = np.random.default_rng(0).integers(0, 3, (20, 1 + 3 * 6 * 6), "u1")
    records.tofile(project.folder / "train.bin")
    source = {"file": "plugins/cifar_records.so", "options": {"side": 6}}
    project.set(
        data={"plugin": source, "train": "train.bin", "valid": None, "inputs": "images", "targets": "labels"}
    )
    project.config["model"] = {
        "plugin": {"file": "plugins/residual_mlp.so", "options": {"width": 8, "classes": 3}}
    }
    project.run(program=prefix / "bin/orchestrate")
    assert [line["samples"] for line in project.metrics()] == [20, 20]


def test_the_recipe_has_the_version_and_the_libraries_that_are_tested():
    recipe = yaml.safe_load((ROOT / "recipe/recipe.yaml").read_text())
    assert run_program("orchestrate", "--version").stdout == f"shardtrain {recipe['package']['version']}\n"
    tested = yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"]
    for package in recipe["requirements"]["build"] + recipe["requirements"]["host"]:
        assert package.replace(".*", "").replace(" ==", " ").replace(" ", "=") in tested


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    """Has the wheel, and borrows this environment's PyTorch."""
    folder = tmp_path_factory.mktemp("wheel")
    path = {"PATH": f"{ENVIRONMENT}:{os.environ['PATH']}"}
    run_program(sys.executable, ROOT / "scripts/kit/pack_wheel.py", ROOT / "build", folder, env=path)
    (wheel,) = folder.iterdir()
    assert int(re.fullmatch(r"shardtrain-[\d.]+-py3-none-manylinux_2_(\d+)_\w+\.whl", wheel.name)[1]) <= 28
    run_program(sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", folder / "a venv")
    run_program(folder / "a venv/bin/python", "-m", "pip", "install", "--no-index", wheel, env=path)
    return folder / "a venv"


def test_the_wheel_trains_a_python_loop_to_the_same_bits(venv, project):
    # The copy finds no package beside it, so it can import only the installed one.
    loop = project.folder / "a/b/loop.py"
    loop.parent.mkdir(parents=True)
    shutil.copy(ROOT / "tests/end_to_end/command_worker.py", loop)
    shutil.copy(ROOT / "tests/end_to_end/reference.py", loop.parent)
    del project.config["model"], project.config["train"]["loss"], project.config["train"]["optimizer"]
    project.config["worker"] = {"command": [str(venv / "bin/python"), str(loop), "sgd"]}
    project.set(train={"shards": 2}).run(work="checkout")
    project.run(program=venv / "bin/orchestrate", env={"PATH": "/usr/bin:/bin"})
    assert "site-packages/shardtrain/bin/shardtrain-worker" in project.worker_logs()
    assert project.outcome() == project.outcome("checkout")


def test_the_wheel_trains_and_resumes_a_script(venv, project):
    (project.folder / "train.py").write_text(SMALL)
    for epochs in (1, 2):
        command = ["-e", epochs, "--", venv / "bin/python", "train.py"]
        run_program(venv / "bin/orchestrate", *command, cwd=project.folder, env={"PATH": "/usr/bin:/bin"})
        assert len(project.metrics()) == epochs


def test_the_wheel_takes_only_glibc_from_its_host(venv):
    (package,) = venv.glob("lib/python*/site-packages/shardtrain")
    for name in PROGRAMS:
        assert run_program(venv / "bin" / name, "--version").stdout == run_program(name, "--version").stdout
        variables = {"LD_LIBRARY_PATH": str(ENVIRONMENT.parent / "lib"), "LD_TRACE_LOADED_OBJECTS": "1"}
        loaded = dict(re.findall(r"(\S+) => (.*)", run_program(package / "bin" / name, env=variables).stdout))
        foreign = {library for library, path in loaded.items() if not path.startswith(str(package))}
        assert "libstdc++.so.6" in loaded
        assert all(re.match(r"lib(c|m|dl|rt|pthread|resolv)\.so", library) for library in foreign), foreign


def test_the_wheel_names_libtorch_when_a_config_needs_it(venv, project):
    for name in ("orchestrate", "shardtrain-worker"):
        assert "needs LibTorch, which the wheel" in project.run(program=venv / "bin" / name, status=2).stderr
    assert not (project.folder / "work").exists()
