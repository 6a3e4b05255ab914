"""Saves a small 3-D U-Net as TorchScript, and synthetic scans in which it should find balls and cubes.

scripts/python examples/unet/prepare.py data/unet && build/bin/orchestrate -c examples/unet/config.yaml
"""

import sys
from pathlib import Path

import h5py
import numpy as np
import torch
from torch import nn

SIDE = 24
UNLABELLED = 255


def block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv3d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm3d(outputs), nn.ReLU()
    )


class UNet(nn.Module):
    def __init__(self, width: int = 8, classes: int = 3) -> None:
        super().__init__()
        self.encoder = block(1, width)
        self.bottom = nn.Sequential(
            nn.MaxPool3d(2), block(width, 2 * width), nn.ConvTranspose3d(2 * width, width, 2, stride=2)
        )
        self.decoder = nn.Sequential(block(2 * width, width), nn.Conv3d(width, classes, 1))

    def forward(self, scan: torch.Tensor) -> torch.Tensor:
        fine = self.encoder(scan)
        scores: torch.Tensor = self.decoder(torch.cat([fine, self.bottom(fine)], dim=1))
        return scores


def write_scan(path: Path, rng: np.random.Generator) -> None:
    """A bright ball is class 1 and a dark cube class 2. One face has no labels."""
    voxels = np.moveaxis(np.indices((SIDE,) * 3), 0, -1)
    labels = np.zeros((SIDE,) * 3, np.uint8)
    labels[np.linalg.norm(voxels - rng.integers(6, SIDE - 6, 3), axis=-1) < 5] = 1
    labels[np.abs(voxels - rng.integers(6, SIDE - 6, 3)).max(axis=-1) < 4] = 2
    scan = np.choose(labels, [500, 650, 350]) + rng.normal(0, 100, labels.shape)
    labels[0] = UNLABELLED
    with h5py.File(path, "w") as file:
        file["scan"], file["labels"] = scan.astype(np.int16), labels


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    torch.jit.save(torch.jit.script(UNet()), folder / "unet.pt")
    generator = np.random.default_rng(0)
    for index in range(40):
        write_scan(folder / f"scan-{index}.h5", generator)
