"""`pylucas` without a subcommand: the service, or one of CUDALucas's other modes."""

from pylucas.cli import early_signals
from pylucas.cli.flags import parse_flags
from pylucas.service.options import Options


def run(arguments: list[str]) -> int:
    flags = parse_flags(arguments)
    if flags.selftest is not None or flags.threadbench or flags.cufftbench or flags.memtest:
        early_signals.release()
        from pylucas.cli.modes import run_mode

        run_mode(flags)
        return 0
    with early_signals.stopping_at_once():
        from pylucas.service.daemon import serve

        serve(Options(flags.ini, flags.overrides, flags.exponent, flags.prp, flags.stop_at, flags.exit_when_idle))
    return 0
