"""Packs a build tree into the offline kit. scripts/offline-kit runs this in the project's environment.

The kit holds:
    install             the installer
    prefix/             an installation that lacks only libshardtrain-torch.so
    source/             this project, for that library's sources and for scripts/gpu-check
    torch-sources.txt   which sources those are
    include/            the other headers that they need, apart from PyTorch's
    fallback/           headers for a compiler that lacks them
"""

import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
ENVIRONMENT = Path(sys.prefix)
LARGEST_MIB = 56  # so that the kit and a checkout fit an upload of 64 MiB

PROGRAMS = ["orchestrate", "shardtrain-worker", "shardtrain-averager"]
# Open MPI starts or opens these by name, so no program lists them among its libraries.
MPI_BINARIES = ["bin/mpirun", "bin/prte", "bin/prterun", "bin/prted", "lib/openmpi/mca_*.so", "lib/pmix/*.so"]
MPI_BINARIES += ["lib/ucx/libuc[mt]_*.so.0", "lib/ucc/*.so"]
MPI_TEXTS = ["etc/openmpi-*", "etc/prte*", "share/openmpi/help-*", "share/pmix/help-*", "share/prte/**/*.txt"]
# Which of these headers get included depends on the compiler.
WHOLE_HEADER_FOLDERS = ["boost/config/**/*.hpp", "fmt/*.h", "nlohmann/**/*.hpp"]
TORCH_HEADER_FOLDERS = {"ATen", "c10", "caffe2", "pybind11", "torch"}


def output_of(*command: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def matching(folder: Path, patterns: Iterable[str]) -> set[Path]:
    return {path for pattern in patterns for path in folder.glob(pattern)}


def copy(files: Iterable[Path], source: Path, target: Path) -> None:
    for file in files:
        place = target / file.relative_to(source)
        place.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, place)


def libraries_of(binaries: Iterable[Path]) -> set[Path]:
    """What these load from the environment, directly or not."""
    return {
        ENVIRONMENT / "lib" / name
        for name, path in re.findall(r"(\S+) => (/.*) \(0x", output_of("ldd", *binaries))
        if Path(path).resolve().parent == ENVIRONMENT / "lib"
    }


def add_programs(build: Path, prefix: Path) -> None:
    output_of("cmake", "--install", build, "--prefix", prefix)
    (prefix / "lib/shardtrain/libshardtrain-torch.so").unlink()
    programs = [prefix / "bin" / name for name in PROGRAMS]
    module = prefix / "lib/shardtrain/libshardtrain-mpi.so"
    mpi = matching(ENVIRONMENT, MPI_BINARIES)
    needed = libraries_of([*programs, module, *mpi])
    if clashing := [path.name for path in needed if re.match(r"lib(g?omp|torch|protobuf)", path.name)]:
        sys.exit(f"offline-kit: the programs need {', '.join(clashing)}, which would displace PyTorch's own")
    copy(needed | mpi | matching(ENVIRONMENT, MPI_TEXTS), ENVIRONMENT, prefix / "lib/shardtrain/runtime")

    # Unlike a RUNPATH, an RPATH comes before whatever the host has in LD_LIBRARY_PATH.
    rpath = "$ORIGIN/../lib/shardtrain:$ORIGIN/../lib/shardtrain/runtime/lib"
    output_of("patchelf", "--force-rpath", "--set-rpath", rpath, *programs)
    output_of("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN/runtime/lib", module)
    shutil.copy(HERE / "mpirun", prefix / "bin")
    (prefix / "lib/shardtrain/mpiexec").symlink_to("../../bin/mpirun")


def add_sources(build: Path, kit: Path) -> None:
    names = output_of("git", "-C", ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    copy(filter(Path.is_file, (ROOT / name for name in names.split("\0"))), ROOT, kit / "source")
    sources = (build / "torch-sources.txt").read_text().split()
    shutil.copy(build / "build_name.cpp", kit / "source")
    (kit / "torch-sources.txt").write_text("\n".join([*sources, "build_name.cpp"]))

    include = ENVIRONMENT / "include"
    unity = kit.parent / "all.cpp"
    unity.write_text("".join(f'#include "{source}"\n' for source in sources))
    paths = [f"-I{path}" for path in (ROOT, ROOT / "include", include / "torch/csrc/api/include")]
    rule = output_of("g++", "-std=c++20", "-M", *paths, unity)
    included = {Path(word.replace("\\ ", " ")).resolve() for word in re.findall(r"(?:\\ |\S)+", rule)}
    headers = {
        path
        for path in included
        if path.is_relative_to(include) and path.relative_to(include).parts[0] not in TORCH_HEADER_FOLDERS
    }
    copy(headers | matching(include, WHOLE_HEADER_FOLDERS), include, kit / "include")
    copy([HERE / "format"], HERE, kit / "fallback")


def main(build: Path) -> None:
    archive = build / "offline-kit.tar.xz"
    with tempfile.TemporaryDirectory(dir=build) as scratch:
        kit = Path(scratch, "shardtrain-kit")
        add_programs(build, kit / "prefix")
        add_sources(build, kit)
        shutil.copy(HERE / "install.py", kit / "install")
        packed = Path(scratch, archive.name)
        options = ["--owner=0", "--group=0", "--use-compress-program=xz -4 --threads=0"]
        output_of("tar", "--create", *options, "--file", packed, "--directory", scratch, kit.name)
        size = packed.stat().st_size / 2**20
        if size > LARGEST_MIB:
            sys.exit(f"offline-kit: the archive would take {size:.1f} MiB, over the limit of {LARGEST_MIB}")
        packed.replace(archive)
    print(f"wrote {archive} ({size:.1f} MiB). On the host:")
    print(f"  tar -xf {archive.name} && {kit.name}/install PREFIX")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
