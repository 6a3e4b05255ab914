"""Models of a user's own, saved as TorchScript."""

import warnings

import h5py
import torch
from harness import run_program
from safetensors.torch import save_file
from torch import nn


def save_script(project, model, trace_with=None, name="model.pt"):
    """Makes `model` the project's."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # TorchScript is deprecated
        (torch.jit.script(model) if trace_with is None else torch.jit.trace(model, trace_with)).save(
            project.folder / name
        )
    project.config["model"] = {"torchscript": name}
    return model


def predict(project, *arguments, weights="work/model.safetensors", **options):
    """Returns what was printed, and the datasets that were written."""
    project.arguments([], "work")
    options = {"cwd": project.folder, **options}
    files = [
        "-c",
        project.folder / "config.yaml",
        "--weights",
        project.folder / weights,
        "--predict",
        project.folder / "out.h5",
    ]
    done = run_program("shardtrain-worker", *files, *arguments, **options)
    written = {}
    if done.returncode == 0:
        with h5py.File(project.folder / "out.h5") as file:
            file.visititems(
                lambda name, item: written.update({name: item[()]} if isinstance(item, h5py.Dataset) else {})
            )
    return done, written


class Echo(nn.Module):
    """Returns its input, so that predictions show what a model is given."""

    def __init__(self):
        super().__init__()
        self.unused = nn.Parameter(torch.zeros(1))

    def forward(self, x):
        return x

    @torch.jit.export
    def loss(self, output, target):
        return self.unused.sum()


def seen_by_model(project, column, files="data.h5", **options):
    """The samples of an input as a model gets them; or with a `status`, the message."""
    save_script(project, Echo())
    save_file({"unused": torch.zeros(1)}, project.folder / "echo.safetensors")
    project.config["data"] = {"train": files, "inputs": [column], "targets": ["absent"], "buffer_samples": 16}
    done, written = predict(project.set(train={"loss": "model"}), weights="echo.safetensors", **options)
    return written["predictions"] if done.returncode == 0 else done.stderr
