"""The user's copy of AutoPrimeNet: finding it, learning its options, and running it. We neither ship nor fetch it."""

import os
import re
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import psutil

from pylucas import system
from pylucas.base.errors import RunError, UsageError
from pylucas.disk.text import last_lines, quote
from pylucas.primenet.config import SHARED_FILES, ClientConfig

WHERE_TO_GET = "https://download.mersenne.ca/AutoPrimeNet or https://github.com/tdulcet/AutoPrimeNet"
OUTPUT_FILE = ".pylucas-client-output"
"""What the client has printed since it was last started. Unlike its log, that has the cause of a crash."""
_NAMES = ("autoprimenet.py", "autoprimenet.exe", "autoprimenet")
_HELP_SECONDS = 60
_STOP_SECONDS = 1
_LAUNCHER = (
    "import sys; from pylucas import system; system.end_with_parent(int(sys.argv[1])); system.become(sys.argv[2:])"
)
Options = Mapping[str, object]
"""Each long option with its value, or with True if it takes none."""


def find_client(folder: Path) -> Path | None:
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 (Path.home raises for an account that has none)
    places = [folder, Path(), *map(Path, os.get_exec_path()), home, home / "Downloads"]
    paths = (place / inner / name for place in places for inner in ("", "AutoPrimeNet") for name in _NAMES)
    return next((path.absolute() for path in paths if os.path.isfile(path)), None)  # noqa: PTH113 (it never raises)


@dataclass
class Client:
    path: Path
    folder: Path
    """The one that it is to serve. A relative path starts there."""
    rights: Mapping[str, Any] = field(default_factory=dict)
    """A command gives `system.owner_rights`, since the folder's owner chooses the program and its settings."""

    def __post_init__(self) -> None:
        self.path = self.folder / self.path

    def offers(self, option: str) -> bool:
        return option in self._options

    def require(self, options: Options) -> None:
        if lacking := [option for option in options if not self.offers(option)]:
            raise UsageError(
                f"{self.path} has no option {lacking[0]}, or calls it deprecated. AutoPrimeNet 1.2.2 is known to work."
            )

    def start(self, options: Options) -> subprocess.Popen[bytes]:
        """It dies with the calling thread at the latest. Raises UsageError if this copy lacks one of the options."""
        if self.offers("--workdir"):  # by this, any account can see which folder the process serves
            options = {"--workdir": self.folder.absolute(), **options}
        self.require(options)
        ClientConfig(self.folder).make_readable()
        if self.rights:
            system.hand_over(self.folder, SHARED_FILES)
        words = [option if value is True else f"{option}={value}" for option, value in options.items()]
        with (self.folder / OUTPUT_FILE).open("wb") as output:
            return self._spawn(words, output)

    def run(self, options: Options, is_cancelled: Callable[[], bool] = lambda: False) -> None:
        """Wait for it to end, and raise RunError if it fails. It ends well even if the server has not answered."""
        with ExitStack() as afterwards:
            for path in self.folder.glob("worktodo*.txt"):
                afterwards.callback(system.restore_access, path, system.restore_access(path, None))
            process = afterwards.enter_context(self.start(options))
            afterwards.callback(stop, process)
            while process.poll() is None:
                if is_cancelled():
                    return
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.1)
        if process.returncode:
            raise RunError(f"AutoPrimeNet has failed: {last_words(self.folder) or f'status {process.returncode}'}.")

    @cached_property
    def _options(self) -> frozenset[str]:
        if not self.path.is_file():
            raise UsageError(f"There is no AutoPrimeNet at {self.path}. Get it from {WHERE_TO_GET}.")
        with self._spawn(["--help"], subprocess.PIPE) as process:
            try:
                text = process.communicate(timeout=_HELP_SECONDS)[0].decode(errors="replace")
            except subprocess.TimeoutExpired:
                raise RunError(f"{self.path} does not answer --help.") from None
            finally:
                stop(process)
        if process.returncode or not (options := usable_options(text)):
            said = quote(text.strip().rpartition("\n")[2])
            raise UsageError(f"{self.path} does not run as AutoPrimeNet: for --help it says {said}.")
        return options

    def _spawn(self, words: list[str], output: IO[bytes] | int) -> subprocess.Popen[bytes]:
        # -P, since those who may add work to a folder must not be able to put a module beside the client.
        python = [sys.executable, "-P"] if self.path.suffix.lower() == ".py" else []
        command, env = [str(self.path.absolute()), *words], os.environ | {"NO_COLOR": "1", "PYTHONIOENCODING": "utf-8"}
        options: dict[str, Any] = {**self.rights, "cwd": self.folder, "env": env}
        options |= {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": subprocess.STDOUT}
        if not self.rights:
            return system.spawn("-c", _LAUNCHER, str(os.getpid()), *python, *command, **options)
        env.pop("HOME", None)
        with suppress(PermissionError):  # our own Python may lie where only root can reach it
            return subprocess.Popen([*python, *command], **options)
        return subprocess.Popen([*(["python3", "-I"] if python else []), *command], **options)


def usable_options(help_text: str) -> frozenset[str]:
    """The long options that a help text lists and does not call deprecated."""
    entries = re.findall(r"^  (-.*?)(?:  |$)(.*(?:\n {3,}.*)*)", help_text.replace("\r", ""), re.MULTILINE)
    current = (names for names, meaning in entries if "deprecated" not in meaning.lower())
    return frozenset(option for names in current for option in re.findall(r"--[a-z][\w-]*", names))


def stop(process: subprocess.Popen[bytes]) -> None:
    """On an interrupt the client gives up its locks."""
    if process.poll() is not None:
        return
    with suppress(psutil.Error):
        helpers = psutil.Process(process.pid).children(recursive=True)
        with suppress(subprocess.TimeoutExpired):
            if system.interrupt(process):
                process.wait(_STOP_SECONDS)
        for helper in helpers:
            with suppress(psutil.Error):
                helper.kill()
    process.kill()
    process.wait()


def last_words(folder: Path) -> str | None:
    """The end of what the client has printed, if that is an error, without the time in front."""
    said = [line for line in last_lines(folder / OUTPUT_FILE) if line.strip()]
    if not said or re.search(r"\]  (INFO|DEBUG|WARNING): ", said[-1]):
        return None
    return quote(re.sub(r".*?\]  [A-Z]+: ", "", said[-1], count=1))
