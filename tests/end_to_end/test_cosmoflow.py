"""shardtrain-worker in place of the original CosmoFlow's main.py."""

import json

import numpy as np
import pytest
import torch
from harness import ROOT, run_program
from safetensors.torch import load_file
from torch import nn

README_FLAGS = (
    "--epochs=3 --batch_size=4 --overlap=1 --checkpoint=0 --buffer_size=128 --file_shuffle=1 --record_acc=0 "
    "--config=test.yaml --evaluate=0 --async_io=1"
)
YAML = """\
frameCnt: 6
numPar: 4
parNames: [Omega_m, sigma_8, N_spec, H_0]
sourceDir: {{
  prj: {folder}/,
  cfs: /elsewhere/}}
subDir: multiScale_tryG/
fnameTmpl: PeterA_2019_05_4parE-rec*.h5
splitIdx:
  test: [100]
  train: [20, 21, 22]
  val: [23]
"""


@pytest.fixture
def cosmoflow(project):
    (project.folder / "multiScale_tryG").mkdir()
    for index in (20, 21, 22, 23):
        rng = np.random.default_rng(index)
        cubes, targets = (
            rng.poisson(3, (6, 16, 16, 16, 3)).astype("u2"),
            rng.uniform(-1, 1, (6, 4)).astype("f4"),
        )
        project.write(
            f"multiScale_tryG/PeterA_2019_05_4parE-rec{index}.h5", {"3Dmap": cubes, "unitPar": targets}
        )
    (project.folder / "test.yaml").write_text(YAML.format(folder=project.folder))

    def run(flags, program="shardtrain-worker", **options):
        return run_program(program, *flags.split(), cwd=project.folder, **options)

    return run


def stored_setup(project):
    commit = json.loads(max((project.folder / "work/commits").iterdir()).read_text())
    return json.loads((project.folder / "work" / commit["setup"]).read_text())


def edit_yaml(project, old, new):
    text = (project.folder / "test.yaml").read_text()
    assert old in text
    (project.folder / "test.yaml").write_text(text.replace(old, new))


def test_the_readmes_command_line_on_two_ranks(project, cosmoflow):
    assert cosmoflow(README_FLAGS, ranks=2).stderr == ""
    metrics = project.metrics()
    assert [line["samples"] for line in metrics] == [18] * 3  # three files on two ranks
    assert "valid_loss" not in metrics[0]
    assert list(project.folder.glob("loss-*")) == []

    setup = stored_setup(project)
    config = setup["config"]
    assert (config["merge"]["mode"], config["train"]["shards"], config["train"]["batch_size"]) == (
        "mpi_gradients",
        2,
        4,
    )
    assert (config["data"]["reshard"], config["data"]["prefetch"]) == (True, 1)
    assert setup["train"]["columns"][0]["type"] == "U16"


def test_no_flags_give_the_originals_defaults(project, cosmoflow):
    cosmoflow("")
    config = stored_setup(project)["config"]
    train, data = config["train"], config["data"]
    assert (train["epochs"], train["batch_size"], train["loss"][0]["name"], train["optimizer"]["eps"]) == (
        1,
        8,
        "mse",
        1e-7,
    )
    assert (train["schedule"]["boundaries"], train["schedule"]["values"]) == (
        [1600, 2400],
        [2e-3, 2e-4, 2e-5],
    )
    assert (data["buffer_samples"], data["reshard"], data["prefetch"], data["valid"]) == (128, False, 1, None)


def test_short_flags_and_loss_files(project, cosmoflow):
    for _ in range(2):
        cosmoflow("-e 2 -b 6 -a 0 -o 0 -k 12 -f 1 -p 0 -v 1 -r 1 -y test.yaml")
    data = stored_setup(project)["config"]["data"]
    assert (data["buffer_samples"], data["prefetch"]) == (12, 0)
    for split in ("train", "valid"):
        lines = [float(line) for line in (project.folder / f"loss-{split}.txt").read_text().splitlines()]
        # Without checkpoints the second start was a fresh one.
        assert lines == pytest.approx([line[f"{split}_loss"] for line in project.metrics()] * 2)


def test_checkpoints_resume_and_three_are_kept(project, cosmoflow):
    cosmoflow("--epochs 4 --work-dir at-once")
    cosmoflow("--epochs 1")
    assert "resuming" not in cosmoflow("--epochs 2 --checkpoint 1").stdout
    assert "work/without-checkpoints" in cosmoflow("--epochs 1").stderr
    assert "resuming in epoch 3" in cosmoflow("--epochs 4 --checkpoint 1 --evaluate 1").stdout

    assert project.model_bytes() == project.model_bytes("at-once")
    kept = sorted((project.folder / "work/checkpoints").iterdir())
    assert [path.name for path in kept] == [f"epoch-{epoch}.safetensors" for epoch in (2, 3, 4)]
    last = load_file(kept[-1])
    assert last["optimizer/step"] == 4 * 3
    assert all(torch.equal(last[name], tensor) for name, tensor in project.weights().items())


def test_orchestrate_takes_the_yaml_with_sections_of_its_own(project, cosmoflow):
    edit_yaml(
        project, "numPar: 4", "numPar: 4\ntrain: {batch_size: 3, optimizer: {amsgrad: on}}\nmerge: {every: 2}"
    )
    assert "3 batches of 3; 2 merges" in cosmoflow("-c test.yaml -s 2", program="orchestrate").stdout
    assert "valid_mae" in project.metrics()[0]
    optimizer = stored_setup(project)["config"]["train"]["optimizer"]
    assert (optimizer["amsgrad"], optimizer["eps"]) == (True, 1e-7)


def test_an_epoch_that_is_done_again_gets_no_second_line(project, cosmoflow):
    cosmoflow("--epochs=2 --checkpoint=1 --record_acc=1")
    (project.folder / "work/commits/00000002.json").write_text("damaged")
    cosmoflow("--epochs=3 --checkpoint=1 --record_acc=1")
    lines = [float(line) for line in (project.folder / "loss-train.txt").read_text().splitlines()]
    assert lines == pytest.approx([line["train_loss"] for line in project.metrics()])


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("  test: [100]\n  train: [20, 21, 22]\n  val: [23]", "  test: [20, 21]", "12 samples in 2 files"),
        ("fnameTmpl: PeterA_2019_05_4parE-rec*.h5", "", "18 samples in 3 files"),
        ("fnameTmpl: PeterA_2019_05_4parE-rec*.h5", "fnameTmpl: unused.h5", "18 samples in 3 files"),
        ("PeterA_2019_05_4parE-rec*.h5", "PeterA_2019_05_4parE-rec2*.h5", "18 samples in 3 files"),
        ("frameCnt: 6", "frameCnt: 128", "frameCnt is 128, but"),
        (
            "numPar: 4",
            "lanuch: {launcher: slurm}",
            "test.yaml:2: the key 'lanuch' is ignored; did you mean 'launch'?",
        ),
        ("test: [100]", "valid: [23]", "test.yaml:10: the key 'valid' is ignored"),
        ("numPar: 4", "train: {optimizer: {lr: 0.5}}", "test.yaml:2: train.optimizer.lr is not used"),
    ],
)
def test_yaml_that_the_original_takes(project, cosmoflow, old, new, expected):
    edit_yaml(project, old, new)
    done = cosmoflow("-c test.yaml --dry-run", program="orchestrate")
    assert expected in done.stdout + done.stderr


def test_the_template_names_the_files(project, cosmoflow):
    for path in (project.folder / "multiScale_tryG").iterdir():
        path.rename(path.with_name(f"cubes_{path.stem[-2:]}.hdf5"))
    edit_yaml(project, "PeterA_2019_05_4parE-rec*.h5", "cubes_*.hdf5")
    assert "18 samples in 3 files" in cosmoflow("-c test.yaml --dry-run", program="orchestrate").stdout


@pytest.mark.parametrize(
    ("old", "new", "flags", "expected"),
    [
        ("", "", "--overlap=yes", "--overlap: expected 0 or 1, found 'yes'"),
        ("", "", "--batch_size=0", "--batch_size: train.batch_size: expected a whole number"),
        ("", "", "--batchsize=4", "did you mean '--batch_size'?"),
        ("", "", "--config=other.yaml --batch_size=4", "other.yaml: No such file"),
        ("22]", "24]", "", "test.yaml:11: data.train: no file matches"),
        ("22]", "two]", "", "test.yaml:11: splitIdx.train[2]: expected a whole number"),
        ("prj:", "project:", "", "test.yaml:4: sourceDir: expected"),
        (
            "  test: [100]\n  train: [20, 21, 22]\n  val: [23]",
            "  train: [20]",
            "--evaluate=1",
            "needs files under 'val'",
        ),
    ],
)
def test_mistakes(project, cosmoflow, old, new, flags, expected):
    edit_yaml(project, old, new)
    assert expected in cosmoflow(flags, status=2).stderr


def test_the_mlperf_variant_is_its_pytorch_twin(project, cosmoflow):
    rng = np.random.default_rng(0)
    cubes, targets = rng.poisson(3, (2, 32, 32, 32, 4)).astype("u2"), rng.uniform(-1, 1, (2, 4)).astype("f4")
    project.write("cubes.h5", {"3Dmap": cubes, "unitPar": targets})
    data = f"--set data.train={project.folder}/cubes.h5 --set data.valid={project.folder}/cubes.h5"
    cosmoflow(f"-c {ROOT}/configs/cosmoflow-mlperf.yaml -e 1 {data}")

    layers = []
    for before, after in zip((4, 32, 64, 128, 256), (32, 64, 128, 256, 512), strict=True):
        layers += [nn.Conv3d(before, after, 3, padding=1), nn.LeakyReLU(0.3), nn.MaxPool3d(2)]
    layers.append(nn.Flatten())
    for before, after in ((512, 128), (128, 64)):
        layers += [nn.Linear(before, after), nn.LeakyReLU(0.3), nn.Dropout(0.5)]
    model = nn.Sequential(*layers, nn.Linear(64, 4), nn.Tanh()).eval()
    model.load_state_dict(project.weights(), strict=True)
    output = 1.2 * model(torch.tensor(cubes.astype("f4")).log1p().permute(0, 4, 1, 2, 3))
    assert project.metrics()[0]["valid_mae"] == pytest.approx(
        np.abs(output.detach().numpy() - targets).mean(), abs=1e-5
    )
