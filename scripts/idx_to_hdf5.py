#!/usr/bin/env python3
"""Converts Fashion-MNIST or MNIST from their published IDX files to train.h5 and test.h5."""

import argparse
import gzip
import math
import sys
import zlib
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
UNSIGNED_BYTES = b"\x00\x00\x08"


class IdxError(Exception):
    """A file is missing or is not what its name says."""


def read_idx(folder: Path, name: str, axes: int) -> NDArray[np.uint8]:
    # Browsers often unpack a download.
    path = next((p for p in (folder / f"{name}.gz", folder / name) if p.exists()), None)
    if path is None:
        raise IdxError(
            f"{folder} has no {name}.gz; install Debian's dataset-fashion-mnist, "
            "or name the folder that holds the four IDX files"
        )
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (OSError, EOFError, zlib.error) as error:
        raise IdxError(f"cannot read {path}: {error}") from error

    header_bytes = 4 + 4 * axes
    if content[:4] != UNSIGNED_BYTES + bytes([axes]) or len(content) < header_bytes:
        raise IdxError(f"{path} is not an IDX file of unsigned bytes with {axes} axes")
    shape = np.frombuffer(content, ">u4", count=axes, offset=4).tolist()
    values = np.frombuffer(content, np.uint8, offset=header_bytes)
    if values.size != math.prod(shape):
        raise IdxError(f"{path} announces the shape {shape}, but holds {values.size} values")
    return values.reshape(shape)


def convert(source: Path, prefix: str, target: Path) -> None:
    images = read_idx(source, f"{prefix}-images-idx3-ubyte", axes=3)
    labels = read_idx(source, f"{prefix}-labels-idx1-ubyte", axes=1)
    if len(images) != len(labels):
        raise IdxError(f"{source} has {len(images)} {prefix} images, but {len(labels)} labels")
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_suffix(".partial")
    with h5py.File(partial, "w") as file:
        file["images"] = images
        file["labels"] = labels
    partial.replace(target)
    print(f"wrote {target}: {len(images):,} images")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("source", nargs="?", type=Path, default=DEBIAN_FOLDER, help="folder of IDX files")
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("data/fashion-mnist"), help="folder to write"
    )
    arguments = parser.parse_args()
    try:
        convert(arguments.source, "train", arguments.output / "train.h5")
        convert(arguments.source, "t10k", arguments.output / "test.h5")
    except (IdxError, OSError) as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
