"""Compiles `.cu` files with NVRTC, which needs neither a card nor a toolkit."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pylucas.device import cache
from pylucas.errors import UsageError

INSTALL_CUPY = "run `pip install '.[cuda12]'` in the pylucas source folder, or start with `make run`"


@dataclass(frozen=True)
class Program:
    """A `.cu` file, the `extern "C"` kernels wanted from it, and the macros that specialise it.

    It may include the `.cuh` files beside it, and no system header. Dynamic shared memory is
    `extern __shared__ unsigned char shared_memory[]`.
    """

    source: Path
    kernels: tuple[str, ...]
    macros: Mapping[str, object] = field(default_factory=dict)

    def text(self) -> str:
        definitions = "".join(f"#define {name} {value}\n" for name, value in self.macros.items())
        return f'{definitions}#include "{self.source.name}"\n'

    def files(self) -> list[Path]:
        return [self.source, *sorted(self.source.parent.glob("*.cuh"))]

    def digest(self) -> str:
        return hashlib.sha256(self.text().encode() + b"".join(path.read_bytes() for path in self.files())).hexdigest()


@dataclass(frozen=True)
class Compiled:
    image: bytes
    """Machine code, or PTX for a card that is newer than the compiler."""
    ptx: str
    log: str
    """Includes each kernel's registers and spills."""


def import_cupy() -> Any:
    """Return the `cupy` module, with a working NVRTC."""
    cache.redirect_cupy_cache()
    try:
        import cupy
        from cupy.cuda import nvrtc

        nvrtc.getVersion()
    except (ImportError, OSError, RuntimeError) as error:
        raise UsageError(f"CuPy with NVRTC is needed to use the GPU and cannot be loaded: {INSTALL_CUPY}.") from error
    return cupy


def compile_program(program: Program, architecture: int) -> Compiled:
    """Compile for a compute capability such as 75."""
    nvrtc = import_cupy().cuda.nvrtc
    known = [number for number in nvrtc.getSupportedArchs() if number <= architecture]
    if not known:
        raise UsageError(
            f"This card (compute capability {architecture / 10}) is too old for CUDA {nvrtc.getVersion()[0]}; "
            f"for 5.0 and later, uninstall CuPy and {INSTALL_CUPY}."
        )
    native = architecture in known
    target = f"sm_{architecture}" if native else f"compute_{max(known)}"
    files = program.files()
    handle = nvrtc.createProgram(
        program.text(), "program.cu", [path.read_bytes() for path in files], [path.name.encode() for path in files]
    )
    try:
        nvrtc.compileProgram(handle, [f"-arch={target}", "-std=c++17", "-default-device", "--ptxas-options=-v"])
        ptx = nvrtc.getPTX(handle)
        image = nvrtc.getCUBIN(handle) if native else ptx
        return Compiled(image + b"\0", ptx.decode(), nvrtc.getProgramLog(handle))  # CuPy drops the final zero byte
    except nvrtc.NVRTCError as error:
        raise UsageError(f"{program.source.name} does not compile: {nvrtc.getProgramLog(handle)}") from error
    finally:
        nvrtc.destroyProgram(handle)
