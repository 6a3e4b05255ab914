"""The shipped configs and scripts, used as the README says."""

import gzip
import re
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import pytest
import torch
from harness import ROOT, require, run_program
from torch import nn

IDX_FOLDER = Path("/usr/share/datasets/fashion-mnist")


def run_script(project, name, *arguments, status=0):
    command = [sys.executable, ROOT / "scripts" / name, *map(str, arguments)]
    done = subprocess.run(command, cwd=project.folder, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


@pytest.fixture
def checkout(project):
    shutil.copytree(ROOT / "configs", project.folder / "configs")
    return project


def test_fashion_mnist_reaches_90_percent_as_judged_by_pytorch(checkout):
    require(IDX_FOLDER.exists(), "Debian's dataset-fashion-mnist")
    run_script(checkout, "idx_to_hdf5.py")
    run_program("orchestrate", "-c", "configs/fashion-mnist.yaml", "-s", 2, "-e", 3, cwd=checkout.folder)

    def block(before, after):
        return [nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(2)]

    head = [nn.Flatten(), nn.Linear(32 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)]
    model = nn.Sequential(*block(1, 16), *block(16, 32), *head).eval()
    model.load_state_dict(checkout.weights(), strict=True)
    with h5py.File(checkout.folder / "data/fashion-mnist/test.h5") as file, torch.no_grad():
        pictures, labels = (
            torch.tensor(file["images"][:])[:, None] * 0.0039216,
            torch.tensor(file["labels"][:]).long(),
        )
        output = torch.cat([model(batch) for batch in pictures.split(500)])

    accuracy, last = (output.argmax(1) == labels).double().mean().item(), checkout.metrics()[-1]
    assert accuracy >= 0.90
    assert last["valid_accuracy"] == pytest.approx(accuracy, abs=1.5e-4)  # rounding may tip one near tie
    assert last["valid_loss"] == pytest.approx(nn.functional.cross_entropy(output, labels).item(), abs=1e-5)


def test_the_demo_beats_predicting_the_mean_by_far(checkout):
    told = run_script(checkout, "synthetic_cosmology.py", "data/synthetic-cosmology").stdout
    run_program("orchestrate", "-c", "configs/demo.yaml", cwd=checkout.folder)
    assert checkout.metrics()[-1]["valid_mae"] < 0.4 * float(re.search(r"MAE ([\d.]+)", told)[1])
    assert (
        "-> [4]"
        in run_program("orchestrate", "-c", "configs/cosmoflow.yaml", "--dry-run", cwd=checkout.folder).stdout
    )


def test_idx_files_convert_packed_or_not_and_damage_is_named(project):
    pictures = b"\0\0\x08\x03" + b"".join(size.to_bytes(4) for size in (2, 1, 3)) + bytes(range(6))
    labels = b"\0\0\x08\x01" + (2).to_bytes(4) + bytes([7, 9])
    (project.folder / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(pictures))
    (project.folder / "train-labels-idx1-ubyte").write_bytes(labels)
    (project.folder / "t10k-images-idx3-ubyte").write_bytes(pictures[:-1])

    assert (
        "t10k-images-idx3-ubyte announces"
        in run_script(project, "idx_to_hdf5.py", ".", "-o", "out", status=2).stderr
    )
    with h5py.File(project.folder / "out/train.h5") as file:
        assert file["images"][:].tolist() == [[[0, 1, 2]], [[3, 4, 5]]]
        assert file["labels"][:].tolist() == [7, 9]


@pytest.mark.parametrize("script", ["demo", "test"])
def test_without_conda_the_scripts_say_what_to_install(tmp_path, script):
    for tool in ("bash", "cmp", "dirname", "realpath"):
        (tmp_path / tool).symlink_to(shutil.which(tool))
    environment = {"PATH": str(tmp_path), "SHARDTRAIN_ENV": str(tmp_path / "environment")}
    done = subprocess.run([ROOT / "scripts" / script], env=environment, capture_output=True, text=True)
    assert done.returncode == 2
    assert "micromamba" in done.stderr
