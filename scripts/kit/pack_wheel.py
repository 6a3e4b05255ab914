"""Packs a build tree into a wheel. scripts/package --wheel runs this in the project's environment.

auditwheel cannot do this. It leaves libstdc++ to the host, whose copy is often too old for the programs.
"""

import base64
import hashlib
import platform
import re
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

from pack import ENVIRONMENT, HERE, PROGRAMS, ROOT, copy, libraries_of, matching, output_of

METADATA = """\
Metadata-Version: 2.4
Name: shardtrain
Version: {version}
Summary: Trains one neural network with many independent, preemptible jobs
License-File: LICENSE
Requires-Python: >=3.10
Requires-Dist: torch>=2.4
Requires-Dist: numpy>=1.25
Requires-Dist: safetensors
"""


def add_package(build: Path, tree: Path) -> None:
    package = tree / "shardtrain"
    shutil.copytree(ROOT / "python/shardtrain", package, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(HERE / "_shardtrain_programs.py", tree)
    programs = [build / "bin" / name for name in PROGRAMS]
    copy(programs, build, package)
    copy(libraries_of(programs), ENVIRONMENT, package)
    # Unlike a RUNPATH, an RPATH comes before whatever the host has in LD_LIBRARY_PATH.
    output_of("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN/../lib", *package.glob("bin/*"))


def tag_of(tree: Path) -> str:
    """The wheel takes only glibc from its host, so the newest symbol that it uses decides where it runs."""
    binaries = matching(tree / "shardtrain", ["bin/*", "lib/*"])
    needs = output_of(f"{platform.machine()}-conda-linux-gnu-readelf", "--version-info", *binaries)
    glibc = max(map(int, re.findall(r"Name: GLIBC_2\.(\d+)", needs)))
    return f"py3-none-manylinux_2_{glibc}_{platform.machine()}"


def add_description(folder: Path, version: str, tag: str) -> None:
    copy([ROOT / "LICENSE"], ROOT, folder / "licenses")
    (folder / "METADATA").write_text(METADATA.format(version=version))
    (folder / "WHEEL").write_text(f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n")
    commands = [f"{name} = _shardtrain_programs:{name.removeprefix('shardtrain-')}\n" for name in PROGRAMS]
    (folder / "entry_points.txt").write_text("[console_scripts]\n" + "".join(commands))


def write_archive(tree: Path, record: str, wheel: Path) -> None:
    lines = []
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(filter(Path.is_file, tree.rglob("*"))):
            digest = base64.urlsafe_b64encode(hashlib.sha256(file.read_bytes()).digest()).decode().rstrip("=")
            lines.append(f"{file.relative_to(tree)},sha256={digest},{file.stat().st_size}\n")
            archive.write(file, file.relative_to(tree))
        archive.writestr(record, "".join(lines) + f"{record},,\n")


def main(build: Path, output: Path) -> None:
    version = output_of(build / "bin/orchestrate", "--version").split()[1]
    name = f"shardtrain-{version}"
    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output) as scratch:
        tree, packed = Path(scratch, "tree"), Path(scratch, "packed")
        add_package(build, tree)
        tag = tag_of(tree)
        add_description(tree / f"{name}.dist-info", version, tag)
        write_archive(tree, f"{name}.dist-info/RECORD", packed)
        wheel = packed.replace(output / f"{name}-{tag}.whl")
    print(f"wrote {wheel} ({wheel.stat().st_size / 2**20:.1f} MiB)")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
