#!/usr/bin/env python3
"""Installs shardtrain into PREFIX, for the PyTorch that this Python imports.

It compiles one library with g++, or with the compiler that CXX names, and needs no network. Run it again
after PyTorch has been upgraded or moved. Outside PREFIX it writes only shardtrain.pth, into this Python's
site-packages, so that `import shardtrain` works.
"""

from __future__ import annotations

import argparse
import ctypes
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

KIT = Path(__file__).resolve().parent
OLDEST_PYTORCH = (2, 10)
OLDEST_GCC = 11
BACKEND = "libshardtrain-torch.so"
RUNTIME = Path("lib/shardtrain/runtime/lib")
# Most of a file's time goes to PyTorch's headers, so files are compiled in groups, as CMake does.
FILES_PER_GROUP = 8
FLAGS = ["-std=c++20", "-O3", "-DNDEBUG", "-ffp-contract=off", "-fopenmp", "-fPIC", "-w"]
FLAGS += ["-fno-semantic-interposition", "-fvisibility-inlines-hidden"]


class InstallError(Exception):
    """The host lacks something, or a step has failed."""


class PyTorch(NamedTuple):
    version: str
    description: str
    headers: list[str]
    libraries: list[Path]  # to link, OpenMP's among them
    loaded: list[Path]  # every library that importing it has loaded
    cmake_folder: Path


def run(command: list[str | Path], failure: str, **variables: str) -> str:
    done = subprocess.run(
        command, capture_output=True, text=True, errors="replace", env=os.environ | variables
    )
    if done.returncode != 0:
        raise InstallError(f"{failure}:\n{done.stderr[:4000].rstrip() or f'status {done.returncode}'}")
    return done.stdout + done.stderr


def find_compiler() -> list[str]:
    compiler = shlex.split(os.environ.get("CXX", "")) or ["g++"]
    advice = f"install g++ {OLDEST_GCC} or later, load its module, or name it in CXX"
    if not shutil.which(compiler[0]):
        raise InstallError(f"there is no C++ compiler named {compiler[0]}; {advice}")
    version = run([*compiler, "-dumpversion"], f"{compiler[0]} does not run; {advice}")
    major = re.match(r"\d+", version)
    if not major or int(major[0]) < OLDEST_GCC:
        raise InstallError(f"{compiler[0]} is version {version.strip()}; {advice}")
    return compiler


def mapped_libraries() -> dict[range, Path]:
    """This process's shared libraries, by their addresses."""
    lines = re.findall(
        r"^(\w+)-(\w+) [^/\n]*(/.*\.so[.\d]*)$", Path("/proc/self/maps").read_text(), re.MULTILINE
    )
    return {range(int(first, 16), int(last, 16)): Path(path) for first, last, path in lines}


def find_pytorch() -> PyTorch:
    oldest = ".".join(map(str, OLDEST_PYTORCH))
    advice = f"activate an environment with PyTorch {oldest} or later, and run this again"
    try:
        import torch
    except (ImportError, OSError) as error:
        raise InstallError(f"{sys.executable} cannot import torch ({error}); {advice}") from error
    numbers = re.findall(r"\d+", torch.__version__)[:3]
    if tuple(map(int, numbers)) < OLDEST_PYTORCH:
        raise InstallError(f"{sys.executable} has PyTorch {torch.__version__}, which is too old; {advice}")
    if not torch.compiled_with_cxx11_abi():
        raise InstallError(f"this PyTorch was built with _GLIBCXX_USE_CXX11_ABI=0, unlike pip's; {advice}")

    mapped = mapped_libraries()
    loaded = {path.name: path for path in mapped.values()}
    names = ["libc10.so", "libtorch_cpu.so", "libtorch_cuda.so", "libtorch.so"]
    libraries = [path for name in names for found, path in loaded.items() if found.startswith(name)]
    # With a second OpenMP runtime, shardtrain's loops would not share PyTorch's threads or their limit.
    parallel = ctypes.cast(ctypes.CDLL(str(libraries[1])).GOMP_parallel, ctypes.c_void_p).value
    libraries += [path for addresses, path in mapped.items() if parallel in addresses]

    from torch.utils.cpp_extension import include_paths

    device = f"CUDA {torch.version.cuda}" if torch.version.cuda else "the CPU"
    description = f"PyTorch {torch.__version__} for {device}, in {libraries[1].parent}"
    cmake_folder = Path(torch.utils.cmake_prefix_path, "Torch")
    return PyTorch(
        ".".join(numbers), description, include_paths(), libraries, [*loaded.values()], cmake_folder
    )


def build_backend(compiler: list[str], pytorch: PyTorch, scratch: Path) -> Path:
    sources = (KIT / "torch-sources.txt").read_text().split()
    flags = [*FLAGS, f"-I{KIT / 'source'}", f"-I{KIT / 'source/include'}", f"-idirafter{KIT / 'fallback'}"]
    flags += [f"-isystem{folder}" for folder in (KIT / "include", *pytorch.headers)]

    def compile_group(first: int) -> Path:
        group = scratch / f"group{first}.cpp"
        group.write_text("".join(f'#include "{name}"\n' for name in sources[first : first + FILES_PER_GROUP]))
        run([*compiler, *flags, "-c", group, "-o", group.with_suffix(".o")], "compiling has failed")
        return group.with_suffix(".o")

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        objects = list(pool.map(compile_group, range(0, len(sources), FILES_PER_GROUP)))

    # pip keeps each of NVIDIA's libraries in a folder of its own, and some of them open others by name.
    nvidia = [path for path in pytorch.loaded if re.search(r"/(site|dist)-packages/nvidia/", str(path))]
    folders = dict.fromkeys(str(path.parent) for path in [*pytorch.libraries, *nvidia])
    options = ["-Wl,--disable-new-dtags,--no-as-needed", "-Xlinker", f"-rpath={':'.join(folders)}"]
    run(
        [*compiler, "-shared", *options, *objects, *pytorch.libraries, "-o", scratch / BACKEND],
        "linking has failed",
    )
    return scratch / BACKEND


def use_newest_cxx_runtime(compiler: list[str], pytorch: PyTorch, prefix: Path) -> None:
    """A process has one libstdc++ and one libgcc, which must serve the kit, the compiler and PyTorch."""

    def level(library: Path) -> list[int]:
        versions = re.findall(rb"\0(?:GLIBCXX|GCC)_(\d[.\d]*)(?=\0)", library.read_bytes())
        prefix = b"3.4." if library.name.startswith("libstdc++") else b""
        return max([*map(int, version.split(b"."))] for version in versions if version.startswith(prefix))

    for name in ("libstdc++.so.6", "libgcc_s.so.1"):
        own = prefix / RUNTIME / name
        compilers = Path(run([*compiler, f"-print-file-name={name}"], "the compiler has failed").strip())
        others = [compilers, *(path for path in pytorch.loaded if path.name.startswith(name))]
        newest = max([own, *filter(Path.is_file, others)], key=level)
        if newest != own:
            shutil.copyfile(newest, own)


def offer_package(folder: Path) -> str:
    """Lets this Python import the package in `folder`, and returns what to tell the user."""
    pointer = Path(sysconfig.get_path("purelib"), "shardtrain.pth")
    advice = f"To import shardtrain, set PYTHONPATH={shlex.quote(str(folder))}"
    try:
        pointer.write_bytes(bytes(folder) + b"\n")
    except OSError as error:
        return f"Cannot write {pointer} ({error.strerror}). {advice}"
    search = "import importlib.util as u; print(getattr(u.find_spec('shardtrain'), 'origin', 'nothing'))"
    found = run([sys.executable, "-I", "-c", search], "Python has failed").strip()
    if found != str(folder / "shardtrain/__init__.py"):
        return f"Wrote {pointer}, but Python finds {found}. {advice}"
    return f"Wrote {pointer}, so that this Python can import shardtrain"


def install(prefix: Path) -> None:
    started = time.monotonic()
    if prefix.exists() and not (prefix / RUNTIME).is_dir() and (prefix.is_file() or any(prefix.iterdir())):
        raise InstallError(f"{prefix} holds other files; choose a new directory")
    compiler, pytorch = find_compiler(), find_pytorch()
    needs = "the kit's programs need x86-64 Linux with glibc 2.28 or later, and do not start here"
    run([KIT / "prefix/bin/shardtrain-worker", "--version"], needs)
    prefix.mkdir(parents=True, exist_ok=True)

    print(f"Compiling for {pytorch.description}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        staged = Path(shutil.copytree(KIT / "prefix", Path(scratch, "prefix"), symlinks=True))
        shutil.copy(build_backend(compiler, pytorch, Path(scratch)), staged / "lib/shardtrain")
        use_newest_cxx_runtime(compiler, pytorch, staged)
        package = staged / "lib/cmake/shardtrain/shardtrainConfig.cmake"
        line = f"find_dependency(Torch {pytorch.version} EXACT HINTS [[{pytorch.cmake_folder}]])"
        package.write_text(re.sub(r"find_dependency\(Torch .*", lambda _: line, package.read_text()))
        # This resolves every symbol now, and not in the middle of a job.
        worker = staged / "bin/shardtrain-worker"
        run([worker, "--version"], "the worker cannot load this PyTorch", LD_PRELOAD=BACKEND, LD_BIND_NOW="1")

        # Files are unlinked and not overwritten, because a running job may have them mapped.
        for file in [path for path in staged.rglob("*") if not path.is_dir()]:
            (prefix / file.relative_to(staged)).unlink(missing_ok=True)
        shutil.copytree(staged, prefix, symlinks=True, dirs_exist_ok=True)
    print(offer_package(prefix.resolve() / "share/shardtrain/python"))
    print(
        f"Installed in {time.monotonic() - started:.0f} s. Try {shlex.quote(f'{prefix}/bin/shardtrain-demo')}"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "prefix", metavar="PREFIX", type=Path, help="a new directory, or an earlier installation"
    )
    try:
        install(parser.parse_args().prefix.expanduser().absolute())
    except (InstallError, OSError) as error:
        print(f"install: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
