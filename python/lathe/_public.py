"""The names of the package, which it loads when the first is used."""

from lathe._array import Array
from lathe._checkpoint import Checkpoint, Model, load
from lathe._comm import Communicator
from lathe._device import Device, Event, Stream, check_backend, devices
from lathe._errors import (
    BuildError,
    DeviceLostError,
    DriverError,
    Error,
    FileError,
    ForkedError,
    InvalidError,
    NotFoundError,
    NotReadyError,
    OutOfMemoryError,
    RankLostError,
    UnsupportedError,
)
from lathe._graph import Executable, Graph
from lathe._images import Image, ImageSampler, TensorMap, Texture
from lathe._kernel import Kernel, Local
from lathe._measure import EnergyUse, Meter, energy, measure
from lathe._memory import Buffer, Pool
from lathe._operands import array, empty, zeros
from lathe._operators.attention import Attention, attention
from lathe._operators.experts import Experts, experts
from lathe._operators.matmul import Matmul, matmul
from lathe._operators.plan import Plan, settings
from lathe._operators.rows import Norm, Sampler, norm, sample, sampling
from lathe._profile import Profile, profile, profile_range
from lathe._program import Program, cache_info, clear_cache
from lathe._weights import Weights

__all__ = [
    "Array",
    "Attention",
    "Buffer",
    "BuildError",
    "Checkpoint",
    "Communicator",
    "Device",
    "DeviceLostError",
    "DriverError",
    "EnergyUse",
    "Error",
    "Event",
    "Executable",
    "Experts",
    "FileError",
    "ForkedError",
    "Graph",
    "Image",
    "ImageSampler",
    "InvalidError",
    "Kernel",
    "Local",
    "Matmul",
    "Meter",
    "Model",
    "Norm",
    "NotFoundError",
    "NotReadyError",
    "OutOfMemoryError",
    "Plan",
    "Pool",
    "Profile",
    "Program",
    "RankLostError",
    "Sampler",
    "Stream",
    "TensorMap",
    "Texture",
    "UnsupportedError",
    "Weights",
    "array",
    "attention",
    "cache_info",
    "check_backend",
    "clear_cache",
    "devices",
    "empty",
    "energy",
    "experts",
    "load",
    "matmul",
    "measure",
    "norm",
    "profile",
    "profile_range",
    "sample",
    "sampling",
    "settings",
    "zeros",
]
