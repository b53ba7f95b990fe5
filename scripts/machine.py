"""What the GPU tests and the figures need to know about the machine that they run on."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
SYSTEM_VENDORS = Path("/etc/OpenCL/vendors")
NVIDIA_OPENCL = "libnvidia-opencl.so.1"

Device = dict[str, Any]  # as `lathe devices --json` describes it


def cores() -> int:
    return len(os.sched_getaffinity(0))


def can_load(library: str, environment: dict[str, str]) -> bool:
    """Tries in another process, where LD_LIBRARY_PATH counts and a driver can do no harm."""
    command = [sys.executable, "-c", "import ctypes, sys; ctypes.CDLL(sys.argv[1])", library]
    return (
        subprocess.run(command, check=False, env=environment, capture_output=True).returncode == 0
    )


def make_environment(scratch: Path, build: Path = ROOT / "build") -> dict[str, str]:
    """The caller's, with a build's Python package, a portable folder's libraries, and NVIDIA's
    OpenCL registered."""
    environment = dict(os.environ)
    packages = [str(build / "python"), environment.get("PYTHONPATH", "")]
    environment["PYTHONPATH"] = ":".join(filter(None, packages))
    if (ROOT / "lib").is_dir():
        # First, because the CUDA toolkit's own OpenCL loader may otherwise be found.
        folders = [str(ROOT / "lib"), environment.get("LD_LIBRARY_PATH", "")]
        environment["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))

    # Containers get NVIDIA's OpenCL driver, but seldom the file that tells the loader of it.
    known = sorted(SYSTEM_VENDORS.glob("*.icd"))
    settled = "OCL_ICD_VENDORS" in environment or any("nvidia" in f.read_text() for f in known)
    if not settled and can_load(NVIDIA_OPENCL, environment):
        vendors = scratch / "vendors"
        vendors.mkdir()
        for file in known:
            shutil.copy(file, vendors)
        (vendors / "nvidia.icd").write_text(NVIDIA_OPENCL + "\n")
        environment["OCL_ICD_VENDORS"] = f"{vendors}/"
    return environment


def list_devices(lathe: Path, environment: dict[str, str]) -> list[Device]:
    if not lathe.is_file():
        sys.exit(f"error: there is no {lathe}; build it first")
    everything = {name: value for name, value in environment.items() if name != "LATHE_DEVICE"}
    command = [str(lathe), "devices", "--json"]
    result = subprocess.run(
        command, check=False, env=everything, capture_output=True, text=True, timeout=120
    )
    if not result.stdout:
        sys.exit(f"error: {lathe} cannot list the devices: {result.stderr.strip()}")
    devices: list[Device] = json.loads(result.stdout)["devices"]
    return devices


def is_gpu(device: Device) -> bool:
    return bool(device["kind"] == "GPU")
