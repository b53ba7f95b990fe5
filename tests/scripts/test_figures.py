"""Measuring, writing and comparing the figures, and the draw of random shapes."""

import contextlib
import copy
import io
import json
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import cases
from cases import BUILD, ROOT

sys.path += [str(ROOT / "scripts"), str(ROOT / "benchmarks")]

import random_shapes
from figures import comparing, measuring, page, sections, tables

PAGE = """Before.

<!-- figures: opencl-cpu -->

    lathe bench --dtype f32 --seconds 0.002 --peer \\
        --shape=2x32x{64,64} --svg docs/picture.svg

Old table.

<!-- end -->

After.
"""


def case(us, peer_us, m=1, name="model-1"):
    peer = {"name": "cuBLASLt", "version": "1", "device_us": peer_us}
    timed = {"device_us": us, "peer": peer, "speedup": peer_us / us}
    return {"name": name, "m": m, "n": 2, "k": 3, "kernel": "a:1", "vendor": False} | timed


class Figures(unittest.TestCase):
    def setUp(self):
        self.scratch = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.scratch)

    def test_every_section_of_the_page_has_commands_and_a_table(self):
        printed = page.commands_by_section((ROOT / "docs/performance.md").read_text())
        self.assertEqual(list(printed), list(sections.SECTIONS))
        self.assertTrue(all(printed.values()))

    def test_a_page_is_measured_and_then_written(self):
        workshop = measuring.Workshop(BUILD / "lathe", self.scratch)
        if reason := workshop.lacks(sections.SECTIONS["opencl-cpu"]):
            self.skipTest(reason)
        path, raw = self.scratch / "page.md", self.scratch / "raw.json"
        path.write_text(PAGE)
        script = [sys.executable, "-B", ROOT / "scripts/make_figures.py", "--page", path]
        measure = [*script, "measure", "--lathe", BUILD / "lathe", "--raw", raw]
        subprocess.run(measure, check=True)
        self.assertEqual(path.read_text(), PAGE)
        reports = json.loads(raw.read_text())["sections"]["opencl-cpu"]["reports"]
        self.assertEqual([len(report["cases"]) for report in reports], [2] * 5)

        subprocess.run([*script, "write", raw], check=True)
        written = path.read_text()
        self.assertTrue(written.startswith(PAGE[: PAGE.index("Old")] + "| M×N×K | f32 ms |"))
        self.assertTrue(written.endswith("</sub>\n\n<!-- end -->\n\nAfter.\n"))
        self.assertIn("| CLBlast ms | Speed-up | OpenBLAS ms | Speed-up |", written)
        self.assertIn("\n| 2×32×64 | ", written)
        self.assertIn("<svg", (self.scratch / "picture.svg").read_text())

        path.write_text(PAGE.replace("2x32x", "0x32x"))
        kept = raw.read_text()
        failed = subprocess.run(measure, check=False, capture_output=True, text=True)
        self.assertEqual(failed.returncode, 1)
        self.assertIn("FAILED, and left as it is", failed.stdout)
        self.assertEqual(raw.read_text(), kept)

    def test_compiling_ahead_covers_each_case_of_a_command_once(self):
        workshop = measuring.Workshop(BUILD / "lathe", self.scratch)
        command = (
            "lathe bench --peer --gated --dtype f16 --batch 1,4 --shape=1x{1..9}x8 "
            "--shapes benchmarks/shapes/llama-3-8b.csv"
        )
        jobs = list(workshop.compile_jobs(command, workshop.devices[0]))
        self.assertEqual(sum(job.count("--shape ") for job, _ in jobs), 18)
        self.assertEqual(sum(given.count("\nllama-") for _, given in jobs), 14)
        for job, _ in jobs:
            self.assertRegex(job, r"--gated --dtype f16 .* --batch [14]$")
            self.assertNotIn("--peer", job)

    def test_a_summary_has_the_sum_the_mean_and_the_worst(self):
        table = tables.random_shapes([{"cases": [case(1, 8), case(100, 50, m=7)]}])
        self.assertIn("| all | 2 | **0.57×** | 2.00× | **0.50×** | 7×2×3 | 1 | 0 |", table)

    def test_a_loss_counts_if_it_also_shows_beside_the_peer(self):
        old = {"device": {"name": "a"}, "commands": ["a"], "reports": [{"cases": [case(100, 100)]}]}

        def holds(us, peer_us, **other):
            new = copy.deepcopy(old) | {"reports": [{"cases": [case(us, peer_us)]}]} | other
            with contextlib.redirect_stdout(io.StringIO()):
                return comparing.compare({"models": old}, {"models": new})

        self.assertTrue(holds(101, 100))
        self.assertFalse(holds(103, 100))
        self.assertTrue(holds(110, 110))
        self.assertFalse(holds(100, 100, commands=["b"]))

    def test_each_seed_draws_other_shapes_of_every_kind(self):
        self.assertEqual(random_shapes.draw(1), random_shapes.draw(1))
        common = set(random_shapes.draw(1).values()) & set(random_shapes.draw(2).values())
        self.assertLess(len(common), 5)
        rules = {
            "model": lambda m, n, k: 1 <= m <= 4096,
            "arbitrary": lambda m, n, k: 1 <= m <= 4096 and n % 8 == k % 8 == 0,
            "narrow": lambda m, n, k: n <= 1536 and k >= 8192,
            "unaligned": lambda m, n, k: m <= 64 and 2 * k % 16 != 0,
            "thousand": lambda m, n, k: 700 <= m <= 1300 and k >= 8192,
        }
        self.assertEqual(rules.keys(), tables.KINDS.keys())
        for seed in range(20):
            shapes = random_shapes.draw(seed)
            self.assertEqual(len(set(shapes.values())), 150)
            for name, shape in shapes.items():
                self.assertTrue(rules[name.partition("-")[0]](*shape), (seed, name, shape))


if __name__ == "__main__":
    cases.main()
