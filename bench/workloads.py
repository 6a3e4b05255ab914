"""The benchmarks' three trainings, as shardtrain runs them and as PyTorch does."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch import nn

ROOT = Path(__file__).resolve().parents[1]
PICTURES = ROOT / "data/fashion-mnist"
CUBES = ROOT / "data/benchmark-cubes"


def perceptron() -> nn.Sequential:
    hidden = [nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU()]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(128, 10))


def cnn() -> nn.Sequential:
    def block(before: int, after: int) -> list[nn.Module]:
        return [nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(2)]

    head = [nn.Flatten(), nn.Linear(32 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)]
    return nn.Sequential(*block(1, 16), *block(16, 32), *head)


def cosmoflow(side: int = 64) -> nn.Sequential:
    """For cubes whose side is a power of two, from 16 on."""

    def pool(halvings: int) -> nn.Module:
        return nn.AvgPool3d(2 if side >> halvings > 1 else 1)

    def normalise(channels: int) -> nn.Module:
        return nn.BatchNorm3d(channels, eps=1e-3, momentum=0.01)

    def block(before: int, after: int, stride: int = 1) -> list[nn.Module]:
        return [nn.Conv3d(before, after, 3, stride, padding=int(stride == 1)), normalise(after), nn.ReLU()]

    model = nn.Sequential(
        normalise(12),
        *[*block(12, 16), nn.AvgPool3d(2), *block(16, 32), nn.AvgPool3d(2), *block(32, 64), nn.AvgPool3d(2)],
        *[nn.ZeroPad3d((0, 1, 0, 1, 0, 1)), *block(64, 128, stride=2), pool(4)],
        *[*block(128, 256), pool(5), *block(256, 256), *block(256, 256)],
        *[
            nn.Flatten(),
            nn.Dropout(0.05),
            nn.Linear(256 * max(side // 64, 1) ** 3, 2048),
            nn.Dropout(0.05),
            nn.ReLU(),
        ],
        *[nn.Linear(2048, 256), nn.Dropout(0.05), nn.ReLU(), nn.Linear(256, 4)],
    )
    for layer in model:
        if isinstance(layer, nn.Conv3d | nn.Linear) and layer.bias is not None:
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
    return model


def channels_last(tensor: torch.Tensor) -> torch.Tensor:
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(tensor.dim(), torch.contiguous_format)
    return tensor.to(memory_format=layout)


def as_pictures(stored: NDArray[Any]) -> torch.Tensor:
    return torch.from_numpy(stored).unsqueeze(-3) * 0.0039216


def as_standardized_pictures(stored: NDArray[Any]) -> torch.Tensor:
    return (torch.from_numpy(stored).unsqueeze(-3) - 72.94) / 90.02


def as_cubes(stored: NDArray[Any]) -> torch.Tensor:
    return torch.from_numpy(stored).float().movedim(-1, -4)


@dataclass(frozen=True)
class Workload:
    make_model: Callable[[], nn.Sequential]
    config: str
    epochs: int
    settings: tuple[str, ...] = ()
    train: Path = PICTURES / "train.h5"
    valid: Path | None = PICTURES / "test.h5"
    datasets: tuple[str, str] = ("images", "labels")
    as_inputs: Callable[[NDArray[Any]], torch.Tensor] = as_pictures
    classifies: bool = True
    batch_size: int = 64

    def as_targets(self, stored: NDArray[Any]) -> torch.Tensor:
        return torch.tensor(stored, dtype=torch.long if self.classifies else torch.float)

    def read(self, path: Path) -> tuple[torch.Tensor, torch.Tensor]:
        with h5py.File(path) as file:
            inputs, targets = (file[name][:] for name in self.datasets)
        return self.as_inputs(inputs), self.as_targets(targets)

    def loss(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return (nn.functional.cross_entropy if self.classifies else nn.functional.mse_loss)(outputs, targets)

    def command(self, folder: Path, *settings: str) -> list[str]:
        """Trains on the CPU with one thread a worker, into folder/model.safetensors."""
        fixed = (f"train.epochs={self.epochs}", "launch.threads=1", "launch.device=cpu", *self.settings)
        files = [f"--config={ROOT / 'configs' / self.config}", f"--work-dir={folder}"]
        return [str(ROOT / "build/bin/orchestrate"), *files, *(f"--set={item}" for item in fixed + settings)]

    def script_config(self, folder: Path) -> Path:
        """Writes the data of the workload's config alone, for bench/script.py."""
        import yaml  # A GPU host may lack it.

        data = yaml.safe_load((ROOT / "configs" / self.config).read_text())["data"]
        data |= {"train": str(self.train), "valid": str(self.valid)}
        (folder / "data.yaml").write_text(
            yaml.safe_dump({"data": data, "launch": {"threads": 1, "device": "cpu"}})
        )
        return folder / "data.yaml"

    @torch.no_grad()
    def judge(self, weights: Path) -> float:
        """Test accuracy in percent or, without test data, the loss on the training samples."""
        model = self.make_model().eval()
        model.load_state_dict(load_file(weights), strict=True)
        if self.valid:
            inputs, labels = self.read(self.valid)
            guesses = torch.cat([model(batch).argmax(1) for batch in torch.split(inputs, 500)])
            return 100 * float((guesses == labels).double().mean())
        # So few steps leave the running statistics near their start.
        for layer in model:
            layer.train(isinstance(layer, nn.BatchNorm3d))
        inputs, targets = self.read(self.train)
        return float(self.loss(torch.cat([model(batch) for batch in torch.split(inputs, 4)]), targets))


WORKLOADS = {
    "mlp": Workload(
        perceptron,
        "fashion-mnist-mlp.yaml",
        epochs=10,
        settings=("merge.every=120",),
        as_inputs=as_standardized_pictures,
    ),
    "cnn": Workload(cnn, "fashion-mnist.yaml", epochs=3, settings=("merge.every=60",)),
    "cosmoflow": Workload(
        cosmoflow,
        "cosmoflow.yaml",
        epochs=2,
        settings=(f"data.train={CUBES / 'cubes.h5'}", "data.valid=null", "train.batch_size=4"),
        train=CUBES / "cubes.h5",
        valid=None,
        datasets=("3Dmap", "unitPar"),
        as_inputs=as_cubes,
        classifies=False,
        batch_size=4,
    ),
}
