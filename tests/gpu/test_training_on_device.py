"""Training and prediction on the device, judged by PyTorch on the CPU."""

import os

import pytest
import torch
from reference import ShardedTraining, assert_same_weights, plain_loop, seeded, small_cnn
from scripted import predict, save_script
from torch import nn

needs_cuda = pytest.mark.skipif(os.environ.get("SHARDTRAIN_DEVICE") == "cpu", reason="is about CUDA itself")


def assert_trains_as_pytorch(project, model, **options):
    project.run(**options)
    plain_loop(model, project.config["train"], project.train["x"], project.train["y"])
    assert_same_weights(project.weights(), model, tolerance=1e-4)


def test_shards_and_predictions_equal_pytorch(project):
    project.set(merge={"every": 2}).run("-s", 3)
    model = seeded(small_cnn)
    reference = ShardedTraining(
        model, project.config["train"], {"every": 2}, project.train["x"], project.train["y"]
    )
    for epoch in range(2):
        reference.run_epoch(epoch, shards=3)
    assert_same_weights(project.weights(), model, tolerance=1e-4)

    scores = model.eval()(torch.tensor(project.valid["x"]))
    loss = nn.functional.cross_entropy(scores, torch.tensor(project.valid["y"]))
    assert project.metrics()[-1]["valid_loss"] == pytest.approx(loss.item(), abs=1e-3)
    probabilities = torch.tensor(predict(project)[1]["probabilities"])
    torch.testing.assert_close(probabilities, scores.softmax(1), atol=3e-4, rtol=0)


def test_adam_with_clipping_equals_pytorch(project):
    project.set(train={"optimizer": {"name": "adam", "lr": 3e-3, "eps": 1e-3}, "clip_grad_norm": 0.5})
    assert_trains_as_pytorch(project, seeded(small_cnn))


def test_padded_average_pooling_has_the_right_gradients(project):
    pooling = {"avg_pool": {"kernel": 2, "padding": 1}}
    project.set(model={"layers": [{"conv2d": {"out": 4, "kernel": 3}}, pooling, "flatten", {"linear": 3}]})
    model = seeded(
        lambda: nn.Sequential(nn.Conv2d(2, 4, 3), nn.AvgPool2d(2, padding=1), nn.Flatten(), nn.Linear(36, 3))
    )
    assert_trains_as_pytorch(project, model)


class Recurrent(nn.Module):
    def __init__(self, kind, **options):
        super().__init__()
        self.layers = kind(36, 8, num_layers=2, batch_first=True, bidirectional=True, **options)
        self.head = nn.Linear(2 * options.get("proj_size", 8), 3)

    def forward(self, x):
        return self.head(self.layers(x.flatten(2))[0][:, -1])


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    ("kind", "options"),
    # A dropout that never drops takes the path for dropout, and still gives the CPU's values.
    [(nn.LSTM, {"dropout": 1e-12, "proj_size": 4}), (nn.GRU, {"bias": False})],
)
def test_recurrent_layers_equal_pytorch_and_their_weights_are_flat(project, kind, options):
    assert_trains_as_pytorch(project, save_script(project, seeded(lambda: Recurrent(kind, **options))))
    assert "contiguous chunk" not in project.worker_logs()


class Noisy(nn.Module):
    """Draws from the host's generator and from the device's, also between recurrent layers."""

    def __init__(self):
        super().__init__()
        self.recurrent = Recurrent(nn.LSTM, dropout=0.3)

    def forward(self, x):
        return self.recurrent(x + torch.randn(x.shape).to(x.device) + torch.randn_like(x))


def test_random_numbers_do_not_depend_on_which_worker_draws_them(project):
    save_script(project.set(train={"shards": 2}), seeded(Noisy))
    project.run("-p", 1, work="one")
    project.run("-p", 2)
    torch.testing.assert_close(project.weights(), project.weights("one"), atol=1e-4, rtol=0)


def test_augmentation_equals_that_on_the_cpu(project):
    project.set(data={"shuffle": True, "augment": {"flip": True}}).run()
    project.run("--set", "launch.device=cpu", work="cpu")
    torch.testing.assert_close(project.weights(), project.weights("cpu"), atol=1e-4, rtol=0)


@needs_cuda
def test_a_gpu_is_chosen_by_its_uuid(project):
    name = f"GPU-{torch.cuda.get_device_properties(0).uuid}"
    project.set(train={"cudnn_autotune": True})
    assert_trains_as_pytorch(project, seeded(small_cnn), env=os.environ | {"CUDA_VISIBLE_DEVICES": name})


def test_a_hidden_gpu_is_an_error(project):
    project.set(launch={"device": "cuda"})
    assert "finds no GPU" in project.run(env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, status=2).stderr
