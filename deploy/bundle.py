"""Packs a build into a relocatable archive, with all that its GPU tests need: `make dist`.

Run it with the tests' Python, whose packages it takes. It prints the archive's path.
"""

import argparse
import importlib.metadata
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LIMIT = 40 << 20

BUILT = [
    "bin/*",
    "lib/*.so*",
    "include/**/*.h",
    "python/dref/*.*",
    "programs/examples/*/*",
    "programs/tests/cluster/*",
    "tests/unit/cuda/test_*",
]
SOURCES = [
    "README.md",
    "pyproject.toml",
    "docs/*.md",
    "examples/llm/*.*",
    "tests/bench/gpu*.py",
    "tests/bench/measure.py",
    "tests/cluster/*.py",
    "tests/gpu/*.py",
]
# Each is pure Python, or has Python's stable ABI. NumPy is neither, and is the host's to provide.
TEST_PACKAGES = [
    "iniconfig",
    "packaging",
    "pluggy",
    "pygments",
    "pytest",
    "pytest-timeout",
    "safetensors",
]
HOSTS_OWN = re.compile(r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so")
LINKED_IN = ["check"]  # Debian packages whose code is inside the test programs


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def copy(source: Path, target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(source, target, follow_symlinks=False))


def copy_matches(source: Path, patterns: list[str], target: Path) -> list[Path]:
    copies = []
    for pattern in patterns:
        matches = sorted(path for path in source.glob(pattern) if path.is_file())
        if not matches:
            sys.exit(f"{source} has no {pattern}")
        copies += [copy(path, target / path.relative_to(source)) for path in matches]
    return copies


def is_binary(path: Path) -> bool:
    with path.open("rb") as file:
        return not path.is_symlink() and file.read(4) == b"\x7fELF"


def system_libraries(binaries: list[Path], lib: Path) -> dict[str, Path]:
    """By the name that they are asked for, without those that `lib` or any host has."""
    found = re.findall(r"^\s*(\S+) => (.+) \(0x", output_of("ldd", *binaries), re.MULTILINE)
    return {
        name: Path(path)
        for name, path in found
        if not HOSTS_OWN.match(name) and not (lib / name).exists()
    }


def copy_licences(libraries: list[Path], target: Path) -> None:
    if not shutil.which("dpkg-query"):
        print("Without dpkg, the libraries' licences are left out.", file=sys.stderr)
        return

    owners = output_of(
        "dpkg-query", "--search", *(f"*/{path.resolve().name}" for path in libraries)
    )
    for package in {line.split(":")[0] for line in owners.splitlines()} | set(LINKED_IN):
        notice = Path("/usr/share/doc", package, "copyright")
        if notice.exists():
            copy(notice.resolve(), target / package)


def copy_test_packages(target: Path) -> None:
    for name in TEST_PACKAGES:
        for file in importlib.metadata.files(name) or []:
            if ".." not in file.parts and file.suffix != ".pyc":
                copy(Path(file.locate()), target / file)


def assemble(build: Path, bundle: Path) -> None:
    lib = bundle / "lib"
    binaries = list(filter(is_binary, copy_matches(build, BUILT, bundle)))
    libraries = system_libraries(binaries, lib)
    binaries += [copy(path.resolve(), lib / name) for name, path in libraries.items()]

    subprocess.check_call(["strip", "--strip-debug", *binaries])
    for binary in binaries:
        runpath = f"$ORIGIN/{os.path.relpath(lib, binary.parent)}"
        subprocess.check_call(["patchelf", "--set-rpath", runpath, binary])

    copy_matches(ROOT, SOURCES, bundle)
    copy(ROOT / "deploy/bundle.mk", bundle / "Makefile")
    copy_licences(list(libraries.values()), bundle / "licences")
    copy_test_packages(bundle / "test-packages")


def disown(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    return entry


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--out", type=Path, help="the archive's folder; default: the build")
    parser.add_argument("--limit", type=int, default=LIMIT, help="bytes, unpacked")
    args = parser.parse_args()

    version = output_of(args.build / "bin/dref", "--version").split()[-1]
    name = f"dref-{version}-linux-{platform.machine()}"
    archive = (args.out or args.build) / f"{name}.tar.gz"
    archive.unlink(missing_ok=True)

    with tempfile.TemporaryDirectory() as folder:
        bundle = Path(folder, name)
        assemble(args.build, bundle)
        size = sum(path.lstat().st_size for path in bundle.rglob("*"))
        if size >= args.limit:
            sys.exit(f"the bundle has {size} bytes, and must stay under {args.limit}")
        with tarfile.open(archive, "w:gz", compresslevel=6) as packed:
            packed.add(bundle, name, filter=disown)

    packed_size = archive.stat().st_size
    print(f"{packed_size / 2**20:.1f} MiB, and {size / 2**20:.1f} unpacked", file=sys.stderr)
    print(archive)


if __name__ == "__main__":
    main()
