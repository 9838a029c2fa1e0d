"""`pylucas P --tf-window FIRST LAST`: trial factoring of a few values of k, which writes no file."""

from contextlib import closing

from pylucas.compute.computation import Placement
from pylucas.compute.driver import Driver
from pylucas.factoring.trial.candidates import Window
from pylucas.factoring.trial.job import TrialFactoring
from pylucas.settings.table import Settings
from pylucas.terminal.console import Console


def run_window(settings: Settings, window: Window) -> None:
    with Console() as console:
        search = TrialFactoring(window, None, console.notices)
        try:
            search_window(search, settings, console)
        finally:  # Ctrl-C loses no factor
            for factor in search.factors:
                console.info(f"M{window.exponent} has a factor: {factor}")
        if not search.factors:
            console.info(f"M{window.exponent} has no factor with k from {window.first_k} to {window.stop_k - 1}.")


def search_window(search: TrialFactoring, settings: Settings, console: Console) -> None:
    with closing(search):
        search.open(Placement(settings.engine, settings.device_number))
        try:
            for progress in Driver(search).run(settings):
                console.show(progress)
        finally:
            console.show(None)
