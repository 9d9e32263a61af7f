"""Hatch's build hook: it compiles the kernels, beside their sources, into a module for each kind of processor."""

import pkgutil
import platform
import sys
from importlib import import_module
from pathlib import Path
from sysconfig import get_config_var
from typing import Any, get_args, get_origin, get_type_hints

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileKernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        sys.path.insert(0, str(Path(self.root, "model")))
        libraries = compiled()
        if version != "editable":
            build_data["force_include"] |= {
                str(each): f"sortal_model/kernels/{each.name}" for each in libraries
            }
            build_data.update(pure_python=False, infer_tag=True)


def compiled() -> list[Path]:
    from sortal_model.kernels import ANY_PROCESSOR, FOLDER, WIDE_X86, library_name

    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    libraries = {
        processor: FOLDER / (library_name(processor) + get_config_var("EXT_SUFFIX"))
        for processor in (ANY_PROCESSOR, WIDE_X86)[: 1 + is_x86]
    }
    if not all(library.exists() for library in libraries.values()):
        for stale in FOLDER.glob("_compiled_*"):
            stale.unlink()
        _compile(list(libraries))
    return list(libraries.values())


def _compile(processors: list[str]) -> None:
    from numba.extending import register_jitable
    from numba.pycc import CC

    from sortal_model import kernels

    for module in pkgutil.iter_modules(kernels.__path__):
        import_module(f"{kernels.__name__}.{module.name}")
    for function in kernels.INLINED:
        # Counting references to the arrays that it is given would cost more than its own work, and a test for
        # dividing by zero would keep its loops out of the vector registers.
        register_jitable(_nrt=False, forceinline=True, error_model="numpy", fastmath={"contract"})(function)
    for processor in processors:
        compiler = CC(kernels.library_name(processor), kernels)
        compiler.target_cpu = processor
        for function in kernels.KERNELS:
            *given, made = map(_numba_type, get_type_hints(function, include_extras=True).values())
            compiler.export(function.__name__, made(*given))(function)
        compiler.compile()


def _numba_type(hint: Any) -> Any:
    from numba import from_dtype, types
    from numpy import dtype

    if get_origin(hint) is tuple:
        return types.Tuple(list(map(_numba_type, get_args(hint))))
    if hint is type(None):
        return types.void
    if hint is int:
        return types.int64
    kind, dimensions = hint.__metadata__
    return types.Array(from_dtype(dtype(kind)), dimensions, "C")
