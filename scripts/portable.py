"""Packs a build into a folder where `make test-gpu` and `make figures` need no source or compiler.

The folder is laid out like a checkout, so the manual's commands work in it unchanged. A name
that ends in .tar.xz gives an archive of it, a tenth of the size.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

from machine import ROOT

MANIFEST = "device-tests.json"
ARCHIVE = ".tar.xz"
FROM_SOURCE = ("Makefile", "README.md", "docs", "scripts", "benchmarks", "examples", "tests/python")
FROM_BUILD = ("lathe", "liblathe*.so*", "tests", "examples", "benchmarks", "python/lathe")
SOURCE_SUFFIXES = (".c", ".cpp", ".cu", ".h", ".inc")
BUILD_LITTER = ("CMakeFiles", "CMakeLists.txt", "*.cmake", "*.a", "__pycache__", "cache")
OPENED_AT_RUN_TIME = ("libOpenCL.so.1", "libclblast.so.1")
# These belong to the other machine's system, and its drivers need its own versions of them.
SYSTEM_LIBRARIES = re.compile(r"ld-|lib(c|m|dl|rt|pthread|stdc\+\+|gcc_s|lathe\w*)\.so")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def uses_devices(test_name: str) -> bool:
    area, _, name = test_name.partition("/")
    sources = (ROOT / "tests" / area).glob(f"test_{name}.c*")
    runners = re.compile("run_on_every_device|run_offline_and_on_devices", re.IGNORECASE)
    return any(runners.search(source.read_text()) for source in sources)


def device_tests(build: Path) -> list[dict[str, Any]]:
    """What CTest knows of each test that runs on devices."""
    tests = []
    for test in json.loads(output_of("ctest", "--test-dir", build, "--show-only=json-v1"))["tests"]:
        if not uses_devices(test["name"]):
            continue
        if "command" not in test:
            sys.exit(f"error: the test {test['name']} has not been built")
        properties = {entry["name"]: entry["value"] for entry in test.get("properties", [])}
        program = str(Path(test["command"][0]).relative_to(build))
        alone = bool(properties.get("RUN_SERIAL"))
        tests.append({"name": test["name"], "program": program, "alone": alone})
    if not tests:
        sys.exit(f"error: {build} has no tests; configure it with -DLATHE_BUILD_TESTS=ON")
    return tests


def is_program(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def copy(source: Path, target: Path, *left_out: str) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        patterns = (*BUILD_LITTER, *left_out, *(f"*{suffix}" for suffix in SOURCE_SUFFIXES))
        shutil.copytree(source, target, symlinks=True, ignore=shutil.ignore_patterns(*patterns))
    else:
        shutil.copy(source, target, follow_symlinks=False)


def needed_libraries(programs: list[Path]) -> dict[str, Path]:
    ldconfig = shutil.which("ldconfig") or "/sbin/ldconfig"
    installed = re.findall(r"(\S+) \(.*\) => (\S+)", output_of(ldconfig, "-p"))
    # The CUDA toolkit has an OpenCL loader too, which does not read OCL_ICD_VENDORS as ours does.
    libraries = {
        name: Path(path)
        for name, path in installed
        if name in OPENED_AT_RUN_TIME and "cuda" not in path
    }
    linked = re.findall(r"(\S+) => (/\S+)", output_of("ldd", *programs, *libraries.values()))
    return {
        name: Path(path) for name, path in linked if not SYSTEM_LIBRARIES.match(name)
    } | libraries


def warn_of_paths(programs: list[Path], build: Path) -> None:
    """Assertions name their source files, which is harmless. Any other path will be missing."""
    folders = b"|".join(re.escape(bytes(folder)) for folder in (ROOT, build))
    for program in programs:
        for path in re.findall(rb"(?:%s)[ -~]*" % folders, program.read_bytes()):
            if not path.decode().endswith(SOURCE_SUFFIXES):
                print(f"warning: {program.name} holds the path {path.decode()}", file=sys.stderr)


def pack(build: Path, folder: Path) -> int:
    """Returns how many test programs it holds."""
    tests = device_tests(build)
    if folder.exists() and any(folder.iterdir()):
        if not (folder / MANIFEST).exists():
            sys.exit(f"error: {folder} holds other files; name a new folder")
        for part in ("build", "lib", "scripts", "benchmarks", "examples", "tests"):
            shutil.rmtree(folder / part, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MANIFEST).write_text(json.dumps({"schema": 1, "tests": tests}, indent=1) + "\n")

    for name in FROM_SOURCE:
        copy(ROOT / name, folder / name)
    wanted = {build / test["program"] for test in tests}
    unwanted = [path.name for path in build.glob("tests/test_*") if path not in wanted]
    for pattern in FROM_BUILD:
        for path in build.glob(pattern):
            copy(path, folder / "build" / path.relative_to(build), "Makefile", *unwanted)

    programs = [path for path in (folder / "build").rglob("*") if is_program(path)]
    output_of("strip", "--strip-unneeded", *programs)
    warn_of_paths(programs, build)
    (folder / "lib").mkdir()
    for name, path in needed_libraries(programs).items():
        shutil.copy(path, folder / "lib" / name)
    return len(tests)


def pack_archive(build: Path, archive: Path) -> int:
    """Each test program holds the library, and the compressor's window spans two programs."""
    with tempfile.TemporaryDirectory(prefix="lathe-") as folder:
        count = pack(build, Path(folder))
        archive.parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(archive, "w:xz", preset=2) as file:
            file.add(folder, archive.name.removesuffix(ARCHIVE))
    return count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build folder with the tests built")
    parser.add_argument("target", type=Path, help=f"a folder, or NAME{ARCHIVE}")
    args = parser.parse_args()
    target = args.target.resolve()
    count = (pack_archive if target.name.endswith(ARCHIVE) else pack)(args.build.resolve(), target)
    size = sum(path.lstat().st_size for path in (target, *target.rglob("*")))
    print(f"{target}: {count} test programs, {size / 2**20:.0f} MiB")


if __name__ == "__main__":
    main()
