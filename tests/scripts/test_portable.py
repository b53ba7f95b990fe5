"""`make test-gpu` in a portable folder that has been moved."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import cases
from cases import BUILD, ROOT

NO_DEVICE = {"OCL_ICD_VENDORS": "/nonexistent", "CUDA_VISIBLE_DEVICES": ""}


def run(*command, **variables):
    environment = os.environ | {"MAKEFLAGS": ""} | variables
    return subprocess.run(command, check=False, env=environment, capture_output=True, text=True)


class Portable(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        scratch = Path(tempfile.mkdtemp())
        cls.addClassCleanup(shutil.rmtree, scratch)
        archive = scratch / "packed.tar.xz"
        cls.packing = run(sys.executable, ROOT / "scripts/portable.py", BUILD, archive)
        assert cls.packing.returncode == 0, cls.packing.stderr
        shutil.unpack_archive(archive, scratch)
        cls.folder = (scratch / "packed").rename(scratch / "moved here")
        devices = json.loads(run(BUILD / "lathe", "devices", "--json").stdout)["devices"]
        cls.device = devices[0]["selector"]

    def make(self, only, options=""):
        arguments = f"ONLY={only}", f"ARGS=--device {self.device} {options}"
        return run("make", "-s", "-C", self.folder, "test-gpu", *arguments)

    def replace_test(self, name, script):
        program = self.folder / "build/tests" / name
        program.unlink()
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)

    def test_no_program_holds_a_path_of_this_machine(self):
        self.assertEqual(self.packing.stderr, "")

    def test_a_device_test_passes_with_the_libraries_that_came_along(self):
        result = self.make("core/stream$")
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        self.assertRegex(result.stdout, r"\n[1-9]\d* passed, 0 failed, \d+ skipped\n$")
        self.assertTrue((self.folder / "lib/libcmocka.so.0").is_file())

    def test_the_python_package_came_along(self):
        if not (BUILD / "python/lathe").is_dir():
            self.skipTest("the Python package was not built")
        python = re.search(r"LATHE_PYTHON:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text())[1]
        script = self.folder / "scripts/gpu_tests.py"
        result = run(python, script, "--device", self.device, "--only", "python/arrays")
        self.assertRegex(result.stdout, r"\n[1-9]\d+ passed, 0 failed, \d+ skipped\n$")

    def test_a_crash_and_a_hang_fail_with_their_last_lines(self):
        self.replace_test("test_core_pool", "echo 'last <words>'; kill -SEGV $$")
        self.replace_test("test_core_buffer", "sleep 600")
        result = self.make("core/(pool|buffer)$", "--timeout 1")
        self.assertNotEqual(result.returncode, 0)
        self.assertRegex(result.stdout, r"core/pool: Segmentation fault .*\n.*\nlast <words>\n")
        self.assertIn("core/buffer: timed out after 1 s", result.stdout)
        self.assertTrue(result.stdout.endswith("\n0 passed, 2 failed, 0 skipped\n"))

    def test_a_serial_test_runs_alone(self):
        manifest = self.folder / "device-tests.json"
        listed = json.loads(manifest.read_text())
        for test in listed["tests"]:
            test["alone"] |= test["name"] == "core/device"
        manifest.write_text(json.dumps(listed))
        self.replace_test("test_core_interop", f"sleep 0.5; touch '{self.folder}/ended'")
        self.replace_test("test_core_device", f"test -e '{self.folder}/ended'")
        result = self.make("core/(device|interop)$", "--jobs 4")
        self.assertTrue(result.stdout.endswith("\n2 passed, 0 failed, 0 skipped\n"), result.stdout)

    def test_a_pattern_that_matches_nothing_fails(self):
        result = self.make("no-such-test")
        self.assertNotEqual(result.returncode, 0)
        self.assertIn("no job is left", result.stderr)

    def test_a_target_that_needs_the_source_names_those_that_do_not(self):
        for target in ([], ["test"], ["bench"], ["portable"], ["install"]):
            result = run("make", "-C", self.folder, *target)
            self.assertNotEqual(result.returncode, 0)
            self.assertIn("It runs 'make test-gpu'", result.stderr)

    def test_a_run_without_a_device_fails(self):
        result = run("make", "-C", self.folder, "test-gpu", **NO_DEVICE)
        self.assertNotEqual(result.returncode, 0)
        self.assertIn("no GPU was found", result.stderr)
        result = run(BUILD / "tests/test_core_stream", LATHE_DEVICE="", **NO_DEVICE)
        self.assertNotEqual(result.returncode, 0)
        self.assertIn("no device was found", result.stderr)

    def test_every_own_cuda_kernel_gets_every_sanitizer(self):
        toolkit = self.folder / "toolkit"
        (toolkit / "bin").mkdir(parents=True)
        (toolkit / "bin/compute-sanitizer").touch(0o755)
        plan = (
            "import gpu_jobs\n"
            "gpu = {'selector': 'cuda:0', 'backend': 'cuda', 'kind': 'GPU'}\n"
            "for job in gpu_jobs.plan_jobs([gpu]): print(job.name)"
        )
        scripts = str(self.folder / "scripts")
        result = run(sys.executable, "-c", plan, PYTHONPATH=scripts, CUDA_HOME=str(toolkit))
        names = result.stdout.splitlines()
        for tool in ("memcheck", "racecheck", "synccheck"):
            for kernel in ("hopper-decode", "hopper-wgmma", "ampere-mma", "cuda-general"):
                self.assertIn(f"cuda:0 {tool} matmul/batch {kernel}", names, result.stderr)
            for kernel in ("hopper-quant-decode", "hopper-wgmma", "ampere-mma", "cuda-packed-fma"):
                self.assertIn(f"cuda:0 {tool} weights/conformance {kernel}", names)
            self.assertNotIn(f"cuda:0 {tool} matmul/batch hopper-quant-decode", names)
        self.assertNotIn("cublaslt", result.stdout)
        for partly_offline in ("headers", "language", "link"):
            self.assertIn(f"cuda:0 programs/{partly_offline}", names)
        self.assertLess(names.index("cuda:0 matmul/prefill 1/6"), names.index("cuda:0 core/stream"))


if __name__ == "__main__":
    cases.main()
