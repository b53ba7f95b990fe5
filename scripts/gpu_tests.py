"""Runs the device tests on every GPU, and the CUDA kernels under compute-sanitizer, side by side.

It runs in a portable folder (see portable.py).
"""

import argparse
import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.sax.saxutils import escape, quoteattr

import machine
from gpu_jobs import ALONE, BUILD, RACECHECK, SIDE_BY_SIDE, Job, plan_jobs
from machine import ROOT, Device

LAST_LINES = 25


class Runner:
    """Runs jobs from any thread, each with a log, and gathers them into a JUnit report."""

    def __init__(self, environment: dict[str, str], logs: Path, timeout: float) -> None:
        self.environment, self.logs, self.timeout = environment, logs, timeout
        self.running: set[int] = set()
        self.stopped = False
        self.cases: list[str] = []
        self.failures: list[str] = []
        self.lock = threading.Lock()

    def stop(self, *_: object) -> None:
        """Ends the run early. What is left counts as failed."""
        self.stopped = True
        for group in list(self.running):
            kill(group)

    def execute(self, job: Job, log: Path) -> str:
        """Returns what went wrong, or nothing."""
        with log.open("w") as file:
            if job.skip_reason:
                file.write(f"skipped: {job.skip_reason}\n")
                return ""
            if self.stopped:
                return "the run was stopped before it"
            print(*(f"{k}={v}" for k, v in job.variables.items()), *job.command, file=file)
            file.flush()
            process = subprocess.Popen(
                job.command,
                env=self.environment | job.variables,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        self.running.add(process.pid)
        try:
            status = process.wait(self.timeout)
        except subprocess.TimeoutExpired:
            kill(process.pid)
            return f"timed out after {self.timeout:g} s"
        finally:
            self.running.discard(process.pid)
        if status < 0:
            return signal.strsignal(-status) or "killed"
        return f"exit status {status}" if status else ""

    def run(self, job: Job) -> None:
        log = self.logs / (re.sub(r"[^\w.]+", "-", job.name) + ".log")
        began = time.monotonic()
        fault = self.execute(job, log)
        seconds = time.monotonic() - began
        output = re.sub(r"[\x00-\x08\x0b-\x1f]", "", log.read_text(errors="replace"))
        status = "fail" if fault else "notrun" if job.skip_reason else "run"
        skipped = '<skipped message="SKIP_"/>\n' if job.skip_reason else ""
        with self.lock:
            self.cases.append(
                f'<testcase name={quoteattr(job.name)} time="{seconds:.1f}" status="{status}">\n'
                f"{skipped}<system-out>{escape(output)}</system-out>\n</testcase>\n"
            )
            if fault:
                lines = "\n".join(telling_lines(output))
                self.failures.append(f"--- {job.name}: {fault} ({log})\n{lines}")
            print(
                f"{seconds:6.1f} s  {job.name}{'  FAILED: ' + fault if fault else ''}", flush=True
            )


def kill(group: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)


def telling_lines(output: str) -> list[str]:
    """The last lines of a log, less those of the cases that passed."""
    passing = r"\[ RUN +\] .*\n\[ +OK \] .*\n|  right: .*\n"
    return [line[:200] for line in re.sub(passing, "", output).splitlines()[-LAST_LINES:]]


def choose_devices(selectors: list[str], environment: dict[str, str]) -> list[Device]:
    devices = machine.list_devices(BUILD / "lathe", environment)
    by_selector = {device["selector"]: device for device in devices}
    found = ", ".join(f"{device['selector']} ({device['name']})" for device in devices) or "none"
    if missing := [selector for selector in selectors if selector not in by_selector]:
        sys.exit(f"error: there is no device {missing[0]}; the devices are: {found}")
    chosen = [by_selector[name] for name in selectors] or list(filter(machine.is_gpu, devices))
    if not chosen:
        sys.exit(f"error: no GPU was found; --device takes one of the other devices: {found}")
    return chosen


def untested_backends(devices: list[Device]) -> list[Job]:
    return [
        Job(backend, [], skip_reason=f"no GPU was found through {backend}")
        for backend in ("cuda", "opencl")
        if all(device["backend"] != backend for device in devices)
    ]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", type=re.compile, metavar="REGEX", help="run the jobs whose names match")
    add("--skip", type=re.compile, metavar="REGEX", help="leave out the jobs whose names match")
    add("--device", action="append", default=[], help="test this one, as cuda:0; repeatable")
    add("--jobs", type=int, default=machine.cores() * 11 // 8, help="how many to run at once")
    add("--timeout", type=float, default=600, metavar="S", help="for each job (default 600)")
    add("--deadline", type=int, default=0, metavar="S", help="stop the whole run after so long")
    add("--logs", type=Path, default=ROOT / "logs", help="for the jobs' logs and report.xml")
    add("--list", action="store_true", help="print the jobs' names, and run nothing")
    return parser.parse_args()


def main(args: argparse.Namespace, scratch: Path) -> int:
    environment = machine.make_environment(scratch)
    devices = choose_devices(args.device, environment)
    jobs = [
        job
        for job in plan_jobs(devices) + ([] if args.device else untested_backends(devices))
        if (not args.only or args.only.search(job.name))
        and not (args.skip and args.skip.search(job.name))
    ]
    if not any(job.command for job in jobs):
        sys.exit("error: no job is left to run; --list alone prints their names")
    if args.list:
        print(*(job.name for job in jobs), sep="\n")
        return 0

    for device in devices:
        print(f"{device['selector']}: {device['name']}")
    args.logs.mkdir(parents=True, exist_ok=True)
    runner = Runner(environment, args.logs, args.timeout)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM):
        signal.signal(number, runner.stop)
    signal.alarm(args.deadline)
    began = time.monotonic()
    for phase in (SIDE_BY_SIDE, RACECHECK, ALONE):
        with ThreadPoolExecutor(1 if phase == ALONE else max(args.jobs, 1)) as pool:
            list(pool.map(runner.run, [job for job in jobs if job.phase == phase]))

    report = args.logs / "report.xml"
    report.write_text(f"<testsuite>\n{''.join(sorted(runner.cases))}</testsuite>\n")
    count = ["awk", "-f", str(ROOT / "scripts/count-cases.awk"), str(report)]
    counted = subprocess.run(count, check=False, stdout=subprocess.PIPE, text=True)
    # The failures come after the long list of skips, where the end of a cut log still has them.
    *lines, total = counted.stdout.splitlines()
    took = f"{len(jobs)} jobs in {time.monotonic() - began:.0f} s; their logs are in {args.logs}"
    print(*lines, *runner.failures, took, total, sep="\n")
    return counted.returncode or bool(runner.failures)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="lathe-") as folder:
        sys.exit(main(parse_arguments(), Path(folder)))
