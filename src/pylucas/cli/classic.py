"""`pylucas` without a subcommand: the service, or one of CUDALucas's other modes."""

import argparse
import os
from contextlib import suppress

from pylucas import system
from pylucas.base.errors import RunError, UsageError
from pylucas.base.notices import Notices
from pylucas.cli.flags import parse_flags
from pylucas.service.folder import HERE
from pylucas.service.supervision.messages import CHILD_FLAG
from pylucas.service.supervision.parent import Parent
from pylucas.settings.ini import IniFile
from pylucas.settings.values import names_several


def run(arguments: list[str]) -> None:
    parent, card = None, ""
    if arguments and arguments[0].startswith(CHILD_FLAG):
        parent, card = Parent(), arguments.pop(0).removeprefix(CHILD_FLAG)
    flags = parse_flags(arguments)
    if flags.selftest is not None or flags.threadbench or flags.cufftbench or flags.memtest or flags.tf_window:
        system.release_signals()
        from pylucas.cli.card.modes import run_mode

        run_mode(flags)
        return
    if flags.only_line and names_several(flags.device_number or ""):
        raise UsageError("One exponent takes one card. Name one with -d, or queue the work with `pylucas add`.")
    overrides = flags.overrides | ({"device_number": card} if card else {})
    may_use_several = not card and not flags.only_line
    with system.on_signals(lambda name: os._exit(0)):  # until the service takes them over there is nothing to save
        if not (has_several := may_use_several and _names_several(flags)):
            from pylucas.service.daemon import Task, serve

            task = Task(flags.only_line, flags.stop_at, flags.exit_when_idle, may_use_several)
            has_several = serve(flags.ini, overrides, task, parent)
        if has_several:
            from pylucas.service.supervision.several_cards import run_cards

            run_cards(flags.ini, overrides, arguments, not flags.exit_when_idle and not flags.stop_at, parent)


def _names_several(flags: argparse.Namespace) -> bool:
    with suppress(OSError, RunError, UsageError):  # the service will say what is wrong
        (ini := IniFile(flags.ini, flags.overrides, Notices(), HERE)).load()
        return names_several(ini.settings.device_number)
    return False
