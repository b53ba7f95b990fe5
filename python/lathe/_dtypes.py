"""Element types. They go by NumPy's names, as strings, since NumPy itself lacks some."""

from typing import Any, NamedTuple


class DType(NamedTuple):
    size: int
    dlpack_code: int
    kind: str | None  # as in NumPy's type strings


DTYPES = {
    **{f"int{8 * size}": DType(size, 0, "i") for size in (1, 2, 4, 8)},
    **{f"uint{8 * size}": DType(size, 1, "u") for size in (1, 2, 4, 8)},
    **{f"float{8 * size}": DType(size, 2, "f") for size in (2, 4, 8)},
    **{f"complex{8 * size}": DType(size, 5, "c") for size in (8, 16)},
    "bool": DType(1, 6, "b"),
    "bfloat16": DType(2, 4, None),
    "float8_e4m3fn": DType(1, 10, None),
    "float8_e5m2": DType(1, 12, None),
    "float8_e8m0fnu": DType(1, 14, None),
}
BY_DLPACK = {(each.dlpack_code, 8 * each.size): name for name, each in DTYPES.items()}

# The types that operators compute in, with the library's names for them.
OPERATOR_TYPES = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}

# As the library and checkpoints spell them.
SHORT_NAMES = {
    **{f"{each.kind}{8 * each.size}": name for name, each in DTYPES.items() if each.kind},
    "bf16": "bfloat16",
    "f8_e4m3": "float8_e4m3fn",
    "f8_e5m2": "float8_e5m2",
    "f8_e8m0": "float8_e8m0fnu",
}


def name_of(dtype: Any) -> str:
    """From a name, or a type of NumPy's, PyTorch's, CuPy's or JAX's."""
    name = str(dtype).removeprefix("torch.")
    if name in OPERATOR_TYPES.values():
        return SHORT_NAMES[name]
    if name not in DTYPES:
        import numpy

        name = numpy.dtype(dtype).name
    if name not in DTYPES:
        raise TypeError(f"arrays cannot hold {dtype}; the types are {', '.join(DTYPES)}")
    return name


def for_operator(dtype: Any, what: str) -> str:
    """The library's name for the type of an operand."""
    name = name_of(dtype)
    if name not in OPERATOR_TYPES:
        raise TypeError(f"{what} is {name}; convert it to float32, float16 or bfloat16")
    return OPERATOR_TYPES[name]


def for_numpy(name: str) -> Any:
    import numpy

    if DTYPES[name].kind:
        return numpy.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise TypeError(f"NumPy has no {name}; install the package ml_dtypes") from None
    return numpy.dtype(getattr(ml_dtypes, name))
