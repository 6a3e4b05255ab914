"""shardtrain-worker --predict."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from reference import small_cnn
from scripted import predict, save_script
from torch import nn


def printed(done):
    return {line.split()[0]: float(line.split()[1]) for line in done.stdout.splitlines()[1:]}


def test_classes_come_in_input_order_and_the_files_numbering(project):
    for name, data in (("train.h5", project.train), ("valid.h5", project.valid)):
        project.write(name, {"x": data["x"], "y": data["y"][:, None] + 1.0})
    project.set(data={"targets": [{"dataset": "y", "offset": -1}], "buffer_samples": 16}).run("-s", 2)
    model = small_cnn().eval()
    model.load_state_dict(project.weights())
    scores = model(torch.tensor(np.concatenate([project.valid["x"], project.train["x"]]))).detach()

    done, written = predict(project)
    last = project.metrics()[-1]
    assert printed(done) == pytest.approx(
        {"loss": last["valid_loss"], "accuracy": last["valid_accuracy"]}, abs=1e-6
    )
    assert_array_equal(written["predictions"], scores[:41].argmax(1)[:, None] + 1, strict=False)

    project.write("new-2.h5", {"x": project.valid["x"]})
    project.write("new-10.h5", {"x": project.train["x"]})
    done, written = predict(project, "--data", "new-*.h5")
    assert printed(done) == {}
    assert written["predictions"].shape == (144, 1)
    assert_allclose(written["probabilities"], scores.softmax(1), atol=1e-6)


def test_values_come_in_the_files_units_and_layout(project):
    y = np.random.default_rng(0).poisson(50, (103, 6, 6, 3)).astype("u2")
    project.write("train.h5", {"x": project.train["x"], "y": y})
    target = {"dataset": "y", "channels": "last", "transform": "log1p", "scale": 0.5, "offset": -2}
    project.set(
        data={"targets": [target], "valid": None},
        model={"layers": [{"conv2d": {"out": 3, "kernel": 1}}]},
        train={"loss": "mse"},
    ).run()
    model = nn.Sequential(nn.Conv2d(2, 3, 1))
    model.load_state_dict(project.weights())
    expected = ((model(torch.tensor(project.train["x"])) + 2) / 0.5).expm1().movedim(1, -1).detach()
    assert_allclose(predict(project)[1]["predictions"], expected, rtol=1e-5)

    (project.folder / "train.h5").unlink()
    project.write("larger.h5", {"x": np.tile(project.train["x"], (1, 1, 2, 1))})
    assert_allclose(
        predict(project, "--data", "larger.h5")[1]["predictions"], expected.tile(1, 2, 1, 1), rtol=1e-5
    )


def test_placeholder_labels_cost_only_the_metrics_and_bad_inputs_leave_no_file(project):
    project.run()
    project.write("new.h5", {"x": project.valid["x"], "y": np.full(41, -1)})
    done, written = predict(project, "--data", "new.h5")
    assert "no metrics" in done.stderr
    assert len(written["predictions"]) == 41

    (project.folder / "out.h5").unlink()
    project.valid["x"][40] = np.nan
    project.write("new.h5", project.valid)
    assert "new.h5: dataset 'x', row 40" in predict(project, "--data", "new.h5", status=2)[0].stderr
    assert list(project.folder.glob("out.h5*")) == []


def test_data_is_never_overwritten_and_wrong_usage_is_named(project):
    project.run()
    project.write("out.h5", project.valid)
    before = (project.folder / "out.h5").read_bytes()
    assert "goes with --data" in predict(project, status=2)[0].stderr
    assert (project.folder / "out.h5").read_bytes() == before

    (project.folder / "out.h5").unlink()
    assert "no file matches" in predict(project, "--data", "absent.h5", status=2)[0].stderr
    project.write("small.h5", {"x": project.valid["x"][:, :1]})
    assert "0.weight" in predict(project, "--data", "small.h5", status=2)[0].stderr
    assert (
        "together"
        in project.run("--weights", "work/model.safetensors", program="shardtrain-worker", status=2).stderr
    )


def test_the_runs_scales_win_over_the_configs(project):
    project.run("--set", "data.inputs[0].scale=3")
    done, _ = predict(project)
    assert "using the run's transform none, scale 3" in done.stderr
    assert printed(done)["loss"] == pytest.approx(project.metrics()[-1]["valid_loss"], abs=1e-6)


class Regressor(nn.Module):
    def __init__(self):
        super().__init__()
        self.line = nn.Linear(72, 1)

    def forward(self, x):
        return self.line(x.flatten(1))[:, 0]

    @torch.jit.export
    def loss(self, output, count):
        return (output - count).abs().mean()


def test_whole_numbers_under_a_models_own_loss_are_not_taken_for_classes(project):
    model = save_script(project, Regressor())
    project.set(train={"loss": "model"}).run()
    model.load_state_dict(project.weights())
    assert_allclose(
        predict(project)[1]["predictions"], model(torch.tensor(project.valid["x"])).detach(), atol=1e-6
    )
