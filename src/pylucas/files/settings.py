"""The settings, and the table that ties each to its key in CUDALucas.ini."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

from pylucas.engine.request import ENGINE_NAMES
from pylucas.files import values

DEFAULT_INI = Path("CUDALucas.ini")
MAX_ERROR_LIMIT = 47


@dataclass(frozen=True)
class Settings:
    work_file: Path = Path("worktodo.txt")
    """As typed. The file in use is `work_path`."""
    results_file: Path = Path("results.txt")
    """As typed. The file in use is `results_path`."""
    layout: str = "cudalucas"
    metrics_file: Path | None = None
    device_number: str = "0"
    """A card's number or UUID."""
    engine: str = "auto"
    fft_length: int = 0
    """In words; 0 is automatic."""
    polite: bool = False
    polite_value: int = 1
    checkpoint_iterations: int = 100_000
    checkpoint_minutes: float = 10
    save_all_checkpoints: bool = False
    save_folder: Path = Path("savefiles")
    error_iterations: int = 100
    error_limit: int = 40
    error_reset: int = 85
    roundoff_test: bool = False
    jacobi_minutes: float = 60
    proof_power: int | None = None
    """None is automatic."""
    report_iterations: int = 10_000
    output_h_interval: int = 0
    output_header: str = (
        "|   Date     Time    |   Test Num     Iter        Residue        "
        "|    FFT   Error     ms/It     Time  |       ETA      Done   |"
    )
    output_string: str = "|  %M %D  %h%m%s  | %P %i  %r  | %f  %x5 %q4 %c2s  | %T%d2%%  |"
    print_device_info: bool = False
    interactive: bool = False
    threads: tuple[int, int] = (256, 128)
    big_carry: bool = False
    sleep: bool = False
    sleep_value: int = 100

    @property
    def work_path(self) -> Path:
        """In PRPLL's layout, the stock name stands for the file of AutoPrimeNet's worker 0."""
        if self.layout == "prpll" and self.work_file.name == "worktodo.txt":
            return self.work_file.with_name("worktodo-0.txt")
        return self.work_file

    @property
    def results_path(self) -> Path:
        """In PRPLL's layout, the stock name stands for the results of the worker whose work file we read."""
        if self.layout == "prpll" and self.results_file.name == "results.txt":
            worker = re.fullmatch(r"worktodo-([0-9]+)\.txt", self.work_path.name)
            return self.results_file.with_name(f"results-{worker[1] if worker else 0}.txt")
        return self.results_file


@dataclass(frozen=True)
class Key:
    name: str
    field: str
    parse: Callable[[str], Any]
    syntax: Literal["word", "path", "verbatim"] = "word"
    """Where a comment may start in the value: anywhere, after a blank, or nowhere."""
    has_effect: bool = True

    def show(self, settings: Settings) -> str:
        """This key's value, as a user would type it."""
        match value := getattr(settings, self.field):
            case None:
                return "auto" if self.parse is values.proof_power else "none"
            case int() if self.parse is values.fft_length and value and value % 1024 == 0:
                return f"{value // 1024}K"
            case int():
                return str(int(value))
            case float():
                return f"{value:.10f}".rstrip("0").rstrip(".")
            case tuple():
                return " ".join(map(str, value))
        return values.printable(str(value))


KEYS = (
    Key("WorkFile", "work_file", values.file, "path"),
    Key("ResultsFile", "results_file", values.file, "path"),
    Key("Layout", "layout", values.one_of("cudalucas", "prpll")),
    Key("MetricsFile", "metrics_file", values.optional_file, "path"),
    Key("DeviceNumber", "device_number", values.device),
    Key("Engine", "engine", values.one_of(*ENGINE_NAMES)),
    Key("FFTLength", "fft_length", values.fft_length),
    Key("Polite", "polite", values.switch),
    Key("PoliteValue", "polite_value", values.integer_in(1)),
    Key("CheckpointIterations", "checkpoint_iterations", values.integer_in(1)),
    Key("CheckpointMinutes", "checkpoint_minutes", values.minutes),
    Key("SaveAllCheckpoints", "save_all_checkpoints", values.switch),
    Key("SaveFolder", "save_folder", values.folder, "path"),
    Key("ErrorIterations", "error_iterations", values.integer_in(1)),
    Key("ErrorLimit", "error_limit", values.integer_in(1, MAX_ERROR_LIMIT)),
    Key("ErrorReset", "error_reset", values.integer_in(0, 100)),
    Key("RoundoffTest", "roundoff_test", values.switch),
    Key("JacobiMinutes", "jacobi_minutes", values.minutes),
    Key("ProofPower", "proof_power", values.proof_power),
    Key("ReportIterations", "report_iterations", values.integer_in(1)),
    Key("OutputHInterval", "output_h_interval", values.integer),
    Key("OutputHeader", "output_header", values.printable, "verbatim"),
    Key("OutputString", "output_string", values.printable, "verbatim"),
    Key("PrintDeviceInfo", "print_device_info", values.switch),
    Key("Interactive", "interactive", values.switch),
    Key("Threads", "threads", values.threads, has_effect=False),
    Key("BigCarry", "big_carry", values.switch, has_effect=False),
    Key("Sleep", "sleep", values.switch, has_effect=False),
    Key("SleepValue", "sleep_value", values.integer_in(0), has_effect=False),
)
KEY_BY_FIELD = {key.field: key for key in KEYS}


def describe_changes(old: Settings, new: Settings) -> list[str]:
    """One phrase for each key that differs, such as `ReportIterations 10000 -> 2000`."""
    changed = (key for key in KEYS if getattr(old, key.field) != getattr(new, key.field))
    return [f"{key.name} {key.show(old)} -> {key.show(new)}" for key in changed]


def shipped_ini() -> bytes:
    """The commented CUDALucas.ini that comes with pylucas."""
    return (files("pylucas.files") / DEFAULT_INI.name).read_bytes()
