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

import make_figures
import random_shapes
from figures import (
    attention_tables,
    comparing,
    headline,
    measuring,
    page,
    quantised_tables,
    runtime_tables,
    sections,
    tables,
)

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


def int4_case(m, us, missing=None, **peer_us):
    """As benchmarks/quantised.py reports it. cuBLASLt takes four times as long as Lathe."""
    peers = [{"name": name, "device_us": time} for name, time in peer_us.items()]
    best = min(peers, key=lambda peer: peer["device_us"], default=None)
    rivals = {"peers": peers, "peer": best, "dense": {"device_us": 4 * us}}
    return case(us, us, m) | rivals | {"contest": "int4", "table": "t", "missing": missing or {}}


class Figures(unittest.TestCase):
    def setUp(self):
        self.scratch = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.scratch)

    def test_every_section_of_the_pages_has_commands_and_a_table(self):
        printed = page.commands_by_section("".join(path.read_text() for path in make_figures.PAGES))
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

    def test_a_profiled_step_is_drawn_and_added_up(self):
        trace, picture = self.scratch / "trace.json", self.scratch / "step.svg"
        profile = [BUILD / "lathe", "profile", "--memory-gbps", "1", "-o", trace]
        subprocess.run([*profile, BUILD / "examples/graph_update"], check=True, capture_output=True)
        draw = [sys.executable, "-B", ROOT / "benchmarks/draw_step.py", trace, picture]
        drawn = subprocess.check_output(draw, text=True)
        (launches,) = (
            entry
            for entry in json.loads(trace.read_text())["lathe"]["processes"][0]["entries"]
            if entry["kind"] == "executable"
        )
        plain = json.dumps({"tokens_per_s": 1e6 * launches["calls"] / launches["device_us"]})
        text = runtime_tables.profiled_step([{"text": plain}, {"text": ""}, {"text": drawn}])
        self.assertIn("| all nodes | 2 |", text)
        self.assertIn("add up to 100.0% of it", text)
        self.assertIn("One step of 2 nodes", picture.read_text())

    def test_a_loop_gives_a_command_for_each_word(self):
        commands = ["first", "for w in a \\\n    b; do X=1 run $w \\\n    --fast; done"]
        self.assertEqual(page.unrolled(commands), ["first", "X=1 run a --fast", "X=1 run b --fast"])

    def test_a_format_is_given_its_own_bytes(self):
        workshop = measuring.Workshop(BUILD / "lathe", self.scratch)
        command = "lathe bench --hot --seconds 0.002 --shape=16x32x256 --weights "
        reports = [
            workshop.report(command + name, workshop.devices[0]) for name in ("q4_k", "q8_0")
        ]
        us = reports[0]["cases"][0]["device_us"]
        reports[0]["memory_gbps"] = 2 * 32 * 144 / us / 1000
        table = quantised_tables.formats(reports)
        self.assertIn(f"| `q4_k` | 4.50 | {us:.1f} | 50% |", table)
        self.assertIn("| `q8_0` | 8.50 |", table)

    def test_the_best_peer_is_taken_for_each_matrix(self):
        cases = [int4_case(1, 1, Humming=2, tinygemm=3), int4_case(1, 3, Humming=6, tinygemm=4)]
        table = quantised_tables.int4([{"cases": cases}, {"cases": [case(8, 1), case(8, 1)]}])
        self.assertIn("| Humming, µs | 8.0 |\n| tinygemm, µs | 7.0 |", table)
        self.assertIn("| speed-up over the best int4 peer | 1.50× |", table)
        self.assertIn("| speed-up over cuBLASLt in bf16 | 4.00× |", table)
        self.assertIn("| its speed-up over Humming | **0.50×** |", table)

    def test_a_peer_that_lacks_a_matrix_is_missing_from_the_sum(self):
        cases = [
            int4_case(1, 1, Humming=2, tinygemm=3),
            int4_case(1, 3, {"Humming": "no such shape"}, tinygemm=4),
        ]
        table = quantised_tables.contests([{"cases": cases}])
        self.assertIn("| Humming | 4.0 | missing | missing |", table)
        self.assertIn("| tinygemm |  | 7.0 | 1.75× |", table)
        self.assertTrue(table.endswith("Humming is missing: `no such shape`."))

    def test_attention_has_a_table_for_decoding_and_one_for_prefill(self):
        shape = {"heads": 32, "kv_heads": 8, "head_size": 128, "batch": 2, "context": 1000}
        cases = [
            int4_case(2, 4, cuDNN=6, FlashAttention=8) | shape | {"prefill": False},
            int4_case(2, 32, {"cuDNN": "no kernel"}, FlashAttention=16) | shape | {"prefill": True},
        ]
        decode, prefill, note = attention_tables.attention([{"cases": cases}]).split("\n\n")
        self.assertIn("| speed-up over cuDNN | 1.50× |", decode)
        self.assertIn("| Lathe, GB/s | 2,048 |", decode)
        self.assertIn("| Lathe, TFLOP/s | 512 |", prefill)
        self.assertIn("| cuDNN, µs | missing |", prefill)
        self.assertIn("| speed-up over FlashAttention | **0.50×** |", prefill)
        self.assertEqual(note, "cuDNN is missing: `no kernel`.")

    def test_quantising_the_activations_is_shown_and_not_counted(self):
        timed = int4_case(2048, 12, peer=15) | {"contest": "fp8-rows", "dense": None}
        table = quantised_tables.contests([{"cases": [timed | {"quantising_us": 2}]}])
        self.assertTrue(table.endswith("| 2048 | peer | 10.0 (+ 2.0) | 15.0 | 1.50× |"), table)

    def test_the_headline_names_only_the_peers_that_ran(self):
        dense = {"cases": [case(10, 11, m) for m in headline.BATCHES]}

        def row(**rivals):
            int4 = {"cases": [int4_case(m, 2, **rivals) for m in headline.BATCHES]}
            return headline.matmuls({"layer": [dense] * 2, "int4": [int4]}).splitlines()[2]

        both = "| the faster of Humming and tinygemm in int4 | 1.50× |"
        self.assertIn(both, row(Humming=3, tinygemm=4))
        self.assertIn("| tinygemm in int4 | 2.00× |", row(missing={"Humming": "no"}, tinygemm=4))

    def test_the_headline_has_tokens_a_second_and_leaves_what_was_not_measured(self):
        timed = [case(2000, 5000) | {"model": "A, bf16", "work": work} for work in ("one", "two")]
        readme = self.scratch / "README.md"
        kept = "<!-- figures: matmuls -->\nOld.\n<!-- end -->\n"
        readme.write_text("<!-- figures: headline -->\n<!-- end -->\n" + kept)
        with contextlib.redirect_stdout(io.StringIO()):
            make_figures.write_headline(readme, {"whole-models": {"reports": [{"cases": timed}]}})
        rows = "| A, bf16 | one | 500 | 200 | 2.50× |\n|  | two | 500 | 200 | 2.50× |\n"
        self.assertIn(rows, readme.read_text())
        self.assertTrue(readme.read_text().endswith(kept))

    def test_python_has_the_hosts_costs_and_a_models_steps(self):
        step = case(4000, 8000, name="in int4") | {"error": 0.05}
        step["peer"]["error"] = 0.04
        report = {"import_ms": {"import lathe": 9.4}, "cases": [case(2, 1, name="a call"), step]}
        written = sections.SECTIONS["python"].table([report])
        self.assertIn("| a call | `cuBLASLt` | 2.0 | 1.0 | **0.50×** |\n", written)
        self.assertIn("| `import lathe` | 9 |", written)
        self.assertIn("| 8.00 | 1.00× | 0.040 |\n| in int4 | 4.00 | 2.00× | 0.050 |", written)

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
