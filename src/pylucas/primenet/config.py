"""AutoPrimeNet's settings file, prime.ini, and how to tell that the client serves a folder."""

import configparser
import io
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pylucas.base.errors import UsageError
from pylucas.disk import atomic
from pylucas.disk.text import MB, decode, read_limited, recode
from pylucas.primenet.layouts import MFAKTC, PROOF_FOLDER, PRPLL, STOCK_RESULTS_FILE, TRIAL_PROOF_FOLDER, of_worker

CONFIG_FILE = "prime.ini"
MODES = ("mlucas", "gpuowl", "prpll", "prmers", "cudalucas", "mfaktc", "mfakto")
"""The client keeps its mode under one of these keys, and refuses to run with two."""
_LOG_FILE = "autoprimenet.log"
SHARED_FILES = (
    CONFIG_FILE,
    f"{_LOG_FILE}*",
    "worktodo*",
    "results*",
    PROOF_FOLDER.name,
    TRIAL_PROOF_FOLDER.name,
    ".pylucas-*",
)
"""What the folder's owner must be able to write, for the client and the service, after root has joined or left."""
_MOST_WORKERS = 64


class ClientConfig:
    """A file that is missing or cannot be read has no settings."""

    def __init__(self, home: Path) -> None:
        self.path = home / CONFIG_FILE
        self._parser = configparser.ConfigParser(interpolation=None)
        self._parser.optionxform = str  # type: ignore[assignment, method-assign]  # the client minds letter case
        self._fault: Exception | None = None
        try:
            self._parser.read_string(decode(read_limited(self.path, MB)), str(self.path))
        except FileNotFoundError:
            pass
        except (OSError, configparser.Error) as error:
            self._fault = error

    @classmethod
    def serving(cls, folder: Path) -> "ClientConfig | None":
        """Find the client by what it leaves: in the folder, or in the one above if that names it with `--dir`."""
        if any(os.path.lexists(folder / name) for name in (CONFIG_FILE, _LOG_FILE)):
            return cls(folder)
        here = Path(os.path.realpath(folder))
        above = cls(here.parent)
        return above if here in above.folders else None

    def get(self, key: str, section: str = "PrimeNet") -> str | None:
        return self._parser.get(section, key, fallback=None)

    def number(self, key: str, section: str = "PrimeNet") -> float | None:
        with suppress(ValueError):
            return float(self.get(key, section) or "")
        return None

    def is_on(self, key: str) -> bool:
        return self._parser.BOOLEAN_STATES.get((self.get(key) or "").lower(), False)

    @property
    def is_registered(self) -> bool:
        return bool(self.get("ComputerGUID"))

    @property
    def is_leaving(self) -> bool:
        """Whether the client has been told to take no more work."""
        return self.is_on("QuitGIMPS")

    @property
    def folders(self) -> set[Path]:
        """The real paths of those that the client has been given with `--dir`."""
        named = (self.get("directory", section) for section in self._parser.sections())
        return {Path(os.path.realpath(self.path.parent / name)) for name in named if name}

    @property
    def worker_files(self) -> list[Path]:
        """The work files that the client has in PRPLL's mode, one for each of its workers."""
        count = self.number("NumWorkers") or 1
        return [Path(PRPLL.work_file.format(worker)) for worker in range(_MOST_WORKERS) if worker < count]

    @property
    def modes(self) -> list[str]:
        """The key for CUDALucas may hold a folder in place of True."""
        return [mode for mode in MODES if self._parser.BOOLEAN_STATES.get((self.get(mode) or "0").lower(), True)]

    @property
    def results_files(self) -> list[Path]:
        """Those that the client reads in a folder that it serves. They are unknown until it has stored its mode."""
        if "prpll" in self.modes:
            return [Path(of_worker(PRPLL.results_file, path)) for path in self.worker_files]
        stock = MFAKTC.results_file if {"mfaktc", "mfakto"} & {*self.modes} else STOCK_RESULTS_FILE
        return [Path(self.get("resultsfile") or stock)] if self.modes else []

    @property
    def log_path(self) -> Path:
        return self.path.parent / (self.get("logfile") or _LOG_FILE)

    def make_readable(self) -> None:
        """The client finds no setting in a file that an editor has saved with a byte order mark."""
        with suppress(FileNotFoundError):
            if (plain := recode(data := read_limited(self.path, MB), like=b"")) != data:
                atomic.write_atomically(self.path, plain, keep_access=True)

    def change(self, values: Mapping[str, str | None], section: str = "PrimeNet") -> None:
        """None removes a key. Call it only while no client runs, since that writes back all that it has read."""
        if self._fault:
            raise UsageError(f"{self.path} cannot be read, so mend it or delete it: {self._fault}")
        if not self._parser.has_section(section):
            self._parser.add_section(section)
        for key, value in values.items():
            if value is None:
                self._parser.remove_option(section, key)
            else:
                self._parser.set(section, key, value)
        self._parser.write(text := io.StringIO())
        atomic.write_atomically(self.path, text.getvalue().encode(), keep_access=True)
