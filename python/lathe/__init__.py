"""Lathe: a GPU compute runtime for CUDA and OpenCL devices.

    y = lathe.matmul(x, w)                  # NumPy, PyTorch, CuPy, JAX or lathe arrays
    lathe.Kernel(source)(x, 2.0)            # your own kernel
    lathe.load("model.gguf")["blk.0.ffn_up"]  # a checkpoint's weights

`lathe.torch` has the operators for PyTorch, and `accelerate(model)`.
"""

import os

from lathe._native import c as _c

TYPE_CHECKING = False  # the module `typing` takes longer to import than the library

__version__ = _c.version()


def prefix() -> str:
    """The folder with the library's bin, include and lib, for a C compiler or CMAKE_PREFIX_PATH."""
    return os.path.dirname(__file__)


if TYPE_CHECKING:
    from lathe._public import *
else:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name == "torch":
            return import_module("lathe.torch")
        if name == "__all__" or not name.startswith("_"):
            public = import_module("lathe._public")
            globals().update({each: getattr(public, each) for each in public.__all__})
            globals()["__all__"] = [*public.__all__, "prefix"]
            if name in globals():
                return globals()[name]
        raise AttributeError(f"module 'lathe' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__getattr__("__all__"), "__version__"]
