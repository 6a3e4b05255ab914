#!/usr/bin/env python3
"""Writes a small synthetic cosmology set in CosmoFlow's file layout.

Each sample is a log-normal density field, observed as particle counts at two times. It is a toy and not a
simulation. Four parameters, drawn from -1 to 1, set its statistics: the amplitude of the fluctuations, the
slope of their spectrum, their growth from the first time to the second, and a stretch along one axis.
"""

import argparse
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

PARAMETER_NAMES = ["amplitude", "slope", "growth", "stretch"]
MEAN_COUNT = 40


def density_counts(
    parameters: NDArray[np.float32], side: int, rng: np.random.Generator
) -> NDArray[np.uint16]:
    """One cube, of shape [side, side, side, 2]."""
    amplitude, slope, growth, stretch = parameters
    kx, ky, kz = np.meshgrid(np.fft.fftfreq(side), np.fft.fftfreq(side), np.fft.rfftfreq(side), indexing="ij")
    wavenumber = np.sqrt(kx**2 + ky**2 + (kz * 2.0**stretch) ** 2 + (2 / side) ** 2)
    modes = np.fft.rfftn(rng.standard_normal((side,) * 3)) * wavenumber ** (-2 - 0.8 * slope)
    field = np.fft.irfftn(modes, s=(side,) * 3, axes=(0, 1, 2))
    field = (field - field.mean()) / field.std()

    late = 0.9 + 0.3 * amplitude
    sigma = np.array([late * (0.6 - 0.25 * growth), late])
    density = np.exp(field[..., None] * sigma - sigma**2 / 2)
    return np.asarray(np.minimum(rng.poisson(MEAN_COUNT * density), 65535), np.uint16)


def write_file(path: Path, samples: int, side: int, rng: np.random.Generator) -> NDArray[np.float32]:
    parameters = rng.uniform(-1, 1, (samples, len(PARAMETER_NAMES))).astype(np.float32)
    partial = path.with_suffix(".partial")
    with h5py.File(partial, "w") as file:
        file.attrs["description"] = "Synthetic log-normal fields; not a cosmological simulation"
        file["3Dmap"] = np.stack([density_counts(row, side, rng) for row in parameters])
        file["unitPar"] = parameters
        file["unitPar"].attrs["names"] = PARAMETER_NAMES
    partial.replace(path)
    return parameters


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="folder to write")
    parser.add_argument("--files", type=int, default=8, help="training files; one more is for validation")
    parser.add_argument("--samples", type=int, default=256, help="samples a file")
    parser.add_argument("--side", type=int, default=16, help="voxels along a cube's side")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    rng = np.random.default_rng(arguments.seed)
    arguments.output.mkdir(parents=True, exist_ok=True)
    names = [f"train-{index}" for index in range(arguments.files)] + ["valid"]
    *train, valid = (
        write_file(arguments.output / f"synthetic-{name}.h5", arguments.samples, arguments.side, rng)
        for name in names
    )
    error = valid - np.concatenate(train).mean(axis=0)
    print(f"wrote {len(names)} files of {arguments.samples} synthetic {arguments.side}^3 universes")
    loss, mae = np.mean(error**2), np.abs(error).mean()
    print(f"always predicting the mean would give  valid loss {loss:.4f}  MAE {mae:.4f}")


if __name__ == "__main__":
    main()
