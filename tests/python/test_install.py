"""pip installs the package from a folder, a wheel and a git URL, and it works without the source."""

import os
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT

import lathe

SOURCE = (
    "cli",
    "cmake",
    "declarations",
    "files",
    "include",
    "kernels",
    "python",
    "reference",
    "src",
)
TOP_FILES = (".gitignore", "CMakeLists.txt", "README.md", "pyproject.toml")

# This environment has the tools of the build, and unoptimised code is quick to compile.
QUICKLY = (
    *("--no-index", "--no-deps", "--no-cache-dir", "--no-build-isolation"),
    *("--check-build-dependencies", "--config-settings=cmake.build-type=None"),
    f"--config-settings=cmake.define.CMAKE_PROJECT_INCLUDE={ROOT}/tests/python/unity.cmake",
)

USE = """
import importlib.metadata, numpy, lathe
print(lathe.matmul(numpy.float32([[1, 2, 3]]), numpy.float32([[1, 1, 1], [1, 0, -1]])))
print(importlib.metadata.version("lathe-gpu"), lathe.prefix())
print(*{line.split()[-1] for line in open("/proc/self/maps") if "jansson" in line or "liblathe" in line})
"""


def run(*command, cwd, **variables):
    environment = os.environ | {"PYTHONPATH": "", "MAKEFLAGS": ""} | variables
    done = subprocess.run(
        command, check=False, cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A folder with an installation for each way. The source and the build are gone."""
    folder = tmp_path_factory.mktemp("install")
    work = folder / "work"
    checkout = work / "checkout"
    for name in SOURCE:
        shutil.copytree(ROOT / name, checkout / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in TOP_FILES:
        shutil.copy(ROOT / name, checkout)
    author = "-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=0"
    for command in (["init"], ["add", "."], [*author, "commit", "--no-verify", "-m", "Test"]):
        run("git", *command, cwd=checkout)

    def pip(verb, *args, cwd):
        options = *QUICKLY, f"--config-settings=build-dir={work}/build"
        run(sys.executable, "-m", "pip", verb, *options, *args, cwd=cwd, TMPDIR=str(work))

    # The other two ways start from pip's own clone, so that the code is compiled once.
    pip("install", f"git+{checkout.as_uri()}", "--no-clean", "--target", folder / "git", cwd=work)
    (project,) = work.glob("pip-*/pyproject.toml")
    pip("install", ".", "--target", folder / "folder", cwd=project.parent)
    pip("wheel", ".", "--wheel-dir", folder, cwd=project.parent)
    shutil.rmtree(work)
    pip("install", *folder.glob("*.whl"), "--target", folder / "wheel", cwd=folder)
    return folder


@pytest.mark.parametrize("way", ["folder", "wheel", "git"])
def test_the_package_and_the_command_work(installed, way):
    place = installed / way
    output = run(sys.executable, "-c", USE, cwd=installed, PYTHONPATH=str(place))
    product, about, libraries = output.splitlines()
    assert (product, about) == ("[[ 6. -2.]]", f"{lathe.__version__} {place}/lathe")
    assert {os.path.dirname(each) for each in libraries.split()} == {f"{place}/lathe/lib"}
    assert lathe.__version__ in run(
        place / "bin/lathe", "--version", cwd=installed, PYTHONPATH=str(place)
    )
    assert all(
        (place / "lathe" / name).exists() for name in ("py.typed", "_capi.pyi", "_native.pyi")
    )


def test_a_c_program_builds_on_it(installed):
    prefix = installed / "wheel/lathe"
    paths = f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"
    run("cc", ROOT / "examples/first_kernel.c", *paths, "-llathe", "-o", "app", cwd=installed)
    assert run("./app", cwd=installed) == "y = 10.5 21 31.5 42\n"
