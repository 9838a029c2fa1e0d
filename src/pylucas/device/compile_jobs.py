"""Compiles programs in other processes, several at once, and remembers the images.

NVRTC cannot be interrupted and takes some hundred megabytes; a process can be killed, and gives them back.
Run as a module, this is such a process: it reads one pickled job and writes the image.
"""

import hashlib
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from pylucas.device import cache
from pylucas.device.compiler import Program, compile_program, import_cupy

MOST_WORKERS = 8
_IMAGES_IN_MEMORY = 64
_POLL_SECONDS = 0.02


class _Job:
    def __init__(self, program: Program, architecture: int) -> None:
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        with tempfile.TemporaryFile() as job:
            pickle.dump((program, architecture), job)
            job.seek(0)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=job,
                stdout=self._output,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C is for the parent
            )

    def running(self) -> bool:
        return self._process.poll() is None

    def finish(self) -> bytes:
        """End the process, and return the image if it made one."""
        self._process.kill()
        with self._output:
            self._output.seek(0)
            return self._output.read() if self._process.wait() == 0 else b""


class Images:
    """The compiled programs for one architecture, from memory, from the cache folder or from NVRTC."""

    def __init__(self, architecture: int) -> None:
        self._architecture = architecture
        self._suffix = "sm{}-nvrtc{}.{}".format(architecture, *import_cupy().cuda.nvrtc.getVersion())
        self._recent: dict[str, bytes] = {}

    def get(self, program: Program) -> bytes:
        name = self._name(program)
        return self._recall(name) or self._keep(name, compile_program(program, self._architecture).image)

    def prepare(self, programs: Sequence[Program], pulse: Callable[[], None], seconds: float) -> int:
        """Compile in order until all are ready or the time is up, and return how many at the front are ready."""
        deadline = time.monotonic() + seconds
        names = [self._name(program) for program in programs]
        missing = {name: program for name, program in zip(names, programs, strict=True) if not self._recall(name)}
        jobs: dict[str, _Job] = {}
        workers = min(MOST_WORKERS, len(os.sched_getaffinity(0)))
        try:
            while missing and time.monotonic() < deadline:
                for name in list(missing)[:workers]:
                    with suppress(OSError):
                        jobs[name] = jobs.get(name) or _Job(missing[name], self._architecture)
                    if name not in jobs or not jobs[name].running():
                        image = jobs.pop(name).finish() if name in jobs else b""
                        pulse()  # a signal for the whole service may be what ended the job
                        # Where no process starts or one fails, compiling here either works or tells why not.
                        self._keep(name, image or self.get(missing[name]))
                        del missing[name]
                pulse()
                time.sleep(_POLL_SECONDS)
        finally:
            for job in jobs.values():
                job.finish()
        return next((index for index, name in enumerate(names) if name in missing), len(names))

    def _name(self, program: Program) -> str:
        return f"kernels/{program.source.stem}-{program.digest()[:24]}-{self._suffix}"

    def _recall(self, name: str) -> bytes:
        if name in self._recent:
            return self._recent[name]
        stored = cache.recall(name)
        checksum, image = stored[:32], stored[32:]
        return image if checksum == hashlib.sha256(image).digest() else b""

    def _keep(self, name: str, image: bytes) -> bytes:
        """The newest are also held in memory, for a cache folder that cannot be written."""
        cache.store(name, hashlib.sha256(image).digest() + image)
        self._recent = dict([*self._recent.items(), (name, image)][-_IMAGES_IN_MEMORY:])
        return image


if __name__ == "__main__":
    sys.stdout.buffer.write(compile_program(*pickle.load(sys.stdin.buffer)).image)
