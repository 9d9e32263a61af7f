"""The hot loops, which numba compiles as the package is installed. Serving needs neither numba nor a compiler.

Modules here import only numpy and each other, but for the two that only the build runs. A kernel checks no index, so
whoever calls one must have checked any that came from outside. Hot loops index by unsigned numbers, since numba
tests every other for being negative.
"""

import hashlib
from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import numpy as np
from numpy.typing import NDArray

from sortal_model.errors import SortalError

# A kernel's annotations are its signature: each array's type and its number of dimensions.
Bool = Annotated[NDArray[np.bool_], np.bool_, 1]
UInt8 = Annotated[NDArray[Any], np.uint8, 1]
UInt32 = Annotated[NDArray[Any], np.uint32, 1]
UInt64 = Annotated[NDArray[Any], np.uint64, 1]
Int32 = Annotated[NDArray[Any], np.int32, 1]
Int64 = Annotated[NDArray[Any], np.int64, 1]
Float32 = Annotated[NDArray[Any], np.float32, 1]
Float64 = Annotated[NDArray[Any], np.float64, 1]
Matrix = Annotated[NDArray[Any], np.float32, 2]
Int8Matrix = Annotated[NDArray[Any], np.int8, 2]
Matrices = Annotated[NDArray[Any], np.float32, 3]

FOLDER = Path(__file__).parent
# LLVM's names. Any processor of an architecture runs the first, and nearly any x86 server the second, with AVX2.
ANY_PROCESSOR, WIDE_X86 = "generic", "x86-64-v3"
KERNELS: list[Callable[..., Any]] = []
INLINED: list[Callable[..., Any]] = []


@cache
def library_name(processor: str) -> str:
    """It changes with the sources, so that a stale build is never run."""
    sources = b"".join(path.read_bytes() for path in sorted(FOLDER.glob("*.py")))
    return f"_compiled_{hashlib.sha256(sources).hexdigest()[:12]}_{processor.replace('-', '_')}"


def inlined[**Given, Made](function: Callable[Given, Made]) -> Callable[Given, Made]:
    """Kernels may call it."""
    INLINED.append(function)
    return function


def kernel[**Given, Made](function: Callable[Given, Made]) -> Callable[Given, Made]:
    """Calls go to the compiled form. That takes any array for the annotated kind, so each is converted first."""
    KERNELS.append(function)
    *hints, _ = get_type_hints(function, include_extras=True).values()
    kinds = [getattr(hint, "__metadata__", None) for hint in hints]

    @wraps(function)
    def call(*given: Any) -> Made:
        pairs = zip(given, kinds, strict=True)
        return _compiled(function.__name__)(*[_array(own, *kind) if kind else own for own, kind in pairs])

    return call  # type: ignore[return-value]


def _array(given: Any, dtype: type, dimensions: int) -> NDArray[Any]:
    array: NDArray[Any] = np.ascontiguousarray(given, dtype)
    if array.ndim != dimensions:
        raise ValueError(f"a kernel got {array.ndim} dimensions for {dimensions}")
    return array


@cache
def _compiled(name: str) -> Callable[..., Any]:
    simd = np.show_config("dicts")["SIMD Extensions"]
    is_wide = "X86_V3" in (*simd.get("baseline", ()), *simd.get("found", ()))
    try:
        return getattr(
            import_module(f"{__name__}.{library_name(WIDE_X86 if is_wide else ANY_PROCESSOR)}"), name
        )
    except ModuleNotFoundError:
        raise SortalError("sortal's kernels are not compiled for this source; install it again") from None
