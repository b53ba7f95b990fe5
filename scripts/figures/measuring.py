"""Runs a page's commands, in a folder that looks like a checkout with the chosen build in it."""

import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

import machine
from machine import ROOT, Device

from figures import Measured, Report, page
from figures.sections import Section

Item = TypeVar("Item")

TIMEOUT_SECONDS = 600
CASES_A_PROCESS = 8
PRINT_JSON = (
    "lathe bench",
    "behind_rms_norm.py",
    "quantised.py",
    "experts_peers.py",
    "attention_peers.py",
    "beside_llama_cpp.py",
    "compare.py",
    "python_package.py",
)

# The options of `lathe bench` that name cases, and those others that decide what is compiled.
CASE_OPTIONS = ("--case", "--shape", "--mlp", "--experts")
KERNEL_OPTIONS = ("--device", "--dtype", "--weights", "--activation", "--activations", "--kernel")
KERNEL_FLAGS = ("--gated", "--own-kernels")


class CommandError(Exception):
    pass


def prepares(command: str) -> bool:
    """Whether it only writes a file for the commands after it."""
    return " > " in command


class Workshop:
    def __init__(self, lathe: Path, scratch: Path) -> None:
        self.build, self.folder = lathe.parent, scratch / "checkout"
        self.environment = machine.make_environment(scratch, self.build)
        self.devices = machine.list_devices(lathe, self.environment)
        for name in ("docs", "bin"):
            (self.folder / name).mkdir(parents=True)
        links = {"bin/lathe": lathe, "build": self.build}
        links |= {name: ROOT / name for name in ("benchmarks", "examples", "scripts")}
        for name, target in links.items():
            (self.folder / name).symlink_to(target)
        # A new cache holds no tuning results.
        self.environment |= {
            "PATH": f"{self.folder / 'bin'}:{self.environment['PATH']}",
            "LATHE_CACHE_DIR": str(scratch / "cache"),
        }
        self.environment.pop("LATHE_CACHE", None)

    def device_for(self, section: Section) -> Device:
        return next(filter(section.runs_on, self.devices))

    def lacks(self, section: Section) -> str:
        """What keeps a section from being measured here, or nothing."""
        if not any(map(section.runs_on, self.devices)):
            return f"there is no {section.kind} under {section.backend}"
        for library in section.libraries:
            if not machine.can_load(library, self.environment):
                return f"{library} is missing"
        for module in section.modules:
            probe = f"import importlib.util as u; exit(not u.find_spec('{module}'))"
            if subprocess.run(
                ["python3", "-c", probe], check=False, env=self.environment
            ).returncode:
                return f"python3 has no {module}"
        for tool in section.tools:
            if not shutil.which(tool, path=self.environment["PATH"]):
                return f"{tool} is not on the PATH"
        missing = [name for name in section.programs if not (self.build / name).exists()]
        return f"{self.build / missing[0]} is missing" if missing else ""

    def shell(self, command: str, device: Device, given: str = "") -> str:
        with subprocess.Popen(
            ["bash", "-c", command],
            cwd=self.folder,
            env=self.environment | {"LATHE_DEVICE": device["selector"]},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                output, errors = process.communicate(given, TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                raise CommandError(f"`{command}` took over {TIMEOUT_SECONDS} s") from None
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
        if process.returncode:
            last = "\n".join(errors.splitlines()[-15:])
            raise CommandError(f"`{command}` ended with status {process.returncode}:\n{last}")
        return output

    def compile_jobs(self, command: str, device: Device) -> Iterator[tuple[str, str]]:
        """Short runs of `lathe bench`, each with its input, that make all of a command's plans."""
        words = self.shell(f"printf '%s\\n' {command}", device).splitlines()
        words = [part for w in words for part in (w.split("=", 1) if w[:2] == "--" else [w])]
        pairs = list(pairwise(words))
        common = ["lathe", "bench", "--hot", "--seconds", "0.001"]
        common += [word for word in words if word in KERNEL_FLAGS]
        common += [word for pair in pairs if pair[0] in KERNEL_OPTIONS for word in pair]

        named = [pair for pair in pairs if pair[0] in CASE_OPTIONS]
        parts = [([word for pair in some for word in pair], "") for some in in_chunks(named)]
        for path in (value for option, value in pairs if option == "--shapes"):
            lines = (self.folder / path).read_text().splitlines()
            header, *rows = (line for line in lines if not line.startswith("#"))
            parts += [(["--shapes", "-"], "\n".join([header, *some])) for some in in_chunks(rows)]
        batches = [["--batch", m] for m in dict(pairs).get("--batch", "").split(",") if m]
        for cases, given in parts or [([], "")]:
            for batch in batches or [[]]:
                yield shlex.join(common + cases + batch), given

    def compile(self, sections: list[tuple[Section, list[str]]]) -> None:
        """Fills the cache side by side, so that the timed runs, one at a time, compile nothing."""
        jobs: dict[tuple[str, str], Device] = {}
        for section, commands in sections:
            device = self.device_for(section)
            for command in page.unrolled(commands):
                # Whatever fails here fails again when its section is measured, and is told then.
                with contextlib.suppress(CommandError, OSError):
                    if prepares(command):
                        self.shell(command, device)
                    elif command.startswith("lathe bench") and section.kind == "GPU":
                        jobs |= dict.fromkeys(self.compile_jobs(command, device), device)
        with ThreadPoolExecutor(machine.cores()) as pool:
            for (command, given), device in jobs.items():
                pool.submit(self.shell, command, device, given)

    def report(self, command: str, device: Device) -> Report:
        if not any(program in command for program in PRINT_JSON):
            return {"text": self.shell(command, device)}
        try:
            return dict(json.loads(self.shell(f"{command} --json", device)))
        except ValueError as error:
            raise CommandError(f"`{command} --json` printed no JSON: {error}") from None

    def measure(self, section: Section, commands: list[str]) -> Measured:
        device = self.device_for(section)
        for command in filter(prepares, commands):
            self.shell(command, device)
        timed = [command for command in page.unrolled(commands) if not prepares(command)]
        reports = [self.report(command, device) for command in timed * section.runs]
        files = {}
        for path in (self.folder / "docs").iterdir():
            files[path.name] = path.read_text()
            path.unlink()
        return {"device": device, "commands": commands, "reports": reports, "files": files}


def in_chunks(items: list[Item]) -> list[list[Item]]:
    return [items[i : i + CASES_A_PROCESS] for i in range(0, len(items), CASES_A_PROCESS)]
