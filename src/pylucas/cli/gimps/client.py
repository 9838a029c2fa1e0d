"""`pylucas client`: keep only AutoPrimeNet running. It is for a systemd unit, since that of pylucas has no network."""

import sys
import time
from functools import lru_cache
from pathlib import Path

from pylucas import system
from pylucas.base.notices import Notices
from pylucas.cli.parsing import Parser
from pylucas.disk.text import stamp_of
from pylucas.monitor.document import read_settings
from pylucas.service.client_keeper import ClientKeeper
from pylucas.settings.table import DEFAULT_INI, Settings


def run(arguments: list[str]) -> None:
    Parser("client", "Keeps AutoPrimeNet running for this folder, from when it has joined GIMPS.").parse(arguments)
    notices = Notices(print, lambda message: print(f"Warning: {message}", file=sys.stderr))
    keeper = ClientKeeper(Path.cwd, lambda: _settings(stamp_of(DEFAULT_INI)), notices)
    stops: list[str] = []
    with system.on_signals(stops.append):
        keeper.start()
        while not stops:
            time.sleep(0.2)
            keeper.check()
        keeper.close(10)


@lru_cache(maxsize=1)
def _settings(stamp: object) -> Settings:
    """The ini is read again only when its stamp has changed."""
    return read_settings(Path.cwd())
