"""The `Layout` setting. AutoPrimeNet has no mode for pylucas, so each layout is the files of one of its other modes."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from pylucas.primenet.progress_files import MfaktcProgress, PrmersProgress, ProgressFiles, PrpllProgress

STOCK_WORK_FILE, STOCK_RESULTS_FILE = "worktodo.txt", "results.txt"
PROOF_FOLDER = Path("proof")
"""In every mode the client uploads the proofs that it finds here, and deletes them."""
TRIAL_PROOF_FOLDER = Path("trial-proofs")
WORKER_FILE = re.compile(r"worktodo-([0-9]+)\.txt")


@dataclass(frozen=True)
class Layout:
    """In a file's name, {} stands for the number of the client's worker."""

    name: str
    client_flag: str
    result_mark: tuple[str, str]
    """A field for JSON results. The client sends only lines in which it finds the name of a program that it knows."""
    progress: ProgressFiles
    work_file: str = STOCK_WORK_FILE
    results_file: str = STOCK_RESULTS_FILE
    sent_file: str = "results_sent.txt"
    """Where the client lists the results that it has dealt with."""
    stall_file: str | None = None
    """The log by whose time the client tells that work goes on. Without one it looks at the checkpoint."""
    has_text_results: bool = False
    """Whether a Lucas-Lehmer result is CUDALucas's line of text, and not JSON."""

    def __str__(self) -> str:
        return self.name

    def work_path(self, typed: Path) -> Path:
        """The stock name stands for the layout's own."""
        return typed.with_name(self.work_file.format(0)) if typed.match(STOCK_WORK_FILE) else typed

    def results_path(self, typed: Path, work_path: Path) -> Path:
        """The stock name stands for the results of the worker whose work file we read."""
        return typed.with_name(of_worker(self.results_file, work_path)) if typed.match(STOCK_RESULTS_FILE) else typed

    def stall_path(self, work_path: Path) -> Path | None:
        return Path(of_worker(self.stall_file, work_path)) if self.stall_file else None


CUDALUCAS = Layout("cudalucas", "--cudalucas", ("result-format", "Prime95"), ProgressFiles(), has_text_results=True)
PRPLL = Layout(
    "prpll",
    "--prpll",
    ("file-layout", "prpll"),
    PrpllProgress(),
    work_file="worktodo-{}.txt",
    results_file="results-{}.txt",
    sent_file="results_sent-{}.txt",
    stall_file="gpuowl-{}.log",
)
PRMERS = Layout("prmers", "--prmers", ("file-layout", "prmers"), PrmersProgress(), stall_file="prmers.log")
MFAKTC = Layout("mfaktc", "--mfaktc", ("file-layout", "mfaktc"), MfaktcProgress(), results_file="results.json.txt")
LAYOUTS = (CUDALUCAS, PRPLL, PRMERS, MFAKTC)


def of_worker(name: str, work_path: Path) -> str:
    """Complete one of a layout's file names for the worker that has this work file."""
    match = WORKER_FILE.fullmatch(os.path.normcase(work_path.name))
    return name.format(match[1] if match else 0)


def clear_progress(folder: Path, exponent: int) -> None:
    """Of every layout, since the setting may have changed in mid-test."""
    for layout in LAYOUTS:
        layout.progress.clear(folder, exponent)
