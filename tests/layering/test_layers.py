"""The layers of docs/architecture.md, checked on the sources and on the library's objects."""

import graphlib
import os
import re
import subprocess
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SRC = ROOT / "src"

# A folder of src/ may include only from itself and from those before it.
LAYERS = ["base", "backends", "cache", "core", "comm", "measure", "trace", "plan", "weights", "ops"]
PUBLIC_API_ONLY = ["cli", "files", "tensorfile", "examples", "benchmarks"]
BACKENDS = sorted(path.name for path in (SRC / "backends").iterdir() if path.is_dir())
# The public function that wraps a cl_context has to ask for that backend.
MAY_NAME_A_BACKEND = {SRC / "core/device/interop.c"}
# The formats of programs are part of the API, and of the files that Lathe exports.
PUBLIC_NAMES = "LATHE_FORMAT_"


def sources(folder):
    return sorted(path for path in folder.rglob("*") if path.suffix in (".c", ".h", ".cpp"))


def private_includes(path):
    """The headers under src/ that a file includes, relative to src/."""
    names = re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', path.read_text(), re.MULTILINE)
    found = ((folder / name).resolve() for name in names for folder in (SRC, path.parent))
    return {it.relative_to(SRC) for it in found if it.is_file() and it.is_relative_to(SRC)}


def code_of(path):
    """Without comments and strings, which may speak of a backend."""
    skipped = r"""/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
    return re.sub(skipped, "", path.read_text(), flags=re.DOTALL)


def symbols(files, option):
    """Pairs of a source file and a symbol of its object."""
    objects = {f"{os.environ['LATHE_OBJECTS']}/{it.relative_to(SRC)}.o": it for it in files}
    command = [os.environ["NM"], "-A", "-g", "-P", option, *objects]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    rows = (line.rpartition(": ") for line in lines)
    return [(objects[built], rest.split()[0]) for built, _, rest in rows]


class Layers(unittest.TestCase):
    maxDiff = None

    def test_includes_point_one_way(self):
        folders = {path.relative_to(SRC).parts[0] for path in sources(SRC)}
        self.assertEqual(folders - set(LAYERS), set(), "give each folder its place in LAYERS")
        upwards = [
            f"{path} includes {header}"
            for rank, layer in enumerate(LAYERS)
            for path in sources(SRC / layer)
            for header in private_includes(path)
            if LAYERS.index(header.parts[0]) > rank
        ]
        self.assertEqual(upwards, [])

    def test_programs_use_only_the_public_api(self):
        paths = [path for folder in PUBLIC_API_ONLY for path in sources(ROOT / folder)]
        self.assertTrue(paths)
        self.assertEqual([f"{p} includes {h}" for p in paths for h in private_includes(p)], [])

    def test_the_core_names_no_backend(self):
        self.assertTrue(BACKENDS)
        named = []
        for path in sources(SRC / "core"):
            named += [(path, h) for h in private_includes(path) if set(h.parts) & set(BACKENDS)]
            if path not in MAY_NAME_A_BACKEND:
                words = re.findall(rf"\w*(?:{'|'.join(BACKENDS)})\w*", code_of(path), re.IGNORECASE)
                named += [(path, word) for word in words if not word.startswith(PUBLIC_NAMES)]
        self.assertEqual(named, [])

    def test_no_files_of_the_core_call_each_other_in_a_circle(self):
        files = sorted((SRC / "core").rglob("*.c"))
        home = {name: path for path, name in symbols(files, "--defined-only")}
        calls = {path: set() for path in files}
        for path, name in symbols(files, "--undefined-only"):
            if name in home:
                calls[path].add(home[name])
        self.assertTrue(any(calls.values()))
        try:
            graphlib.TopologicalSorter(calls).prepare()
        except graphlib.CycleError as error:
            circle = (str(path.relative_to(SRC)) for path in reversed(error.args[1]))
            self.fail(" calls ".join(circle))


if __name__ == "__main__":
    unittest.main()
