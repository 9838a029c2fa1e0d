"""`pylucas pause`."""

from pylucas.cli.control.instances import Target, is_paused
from pylucas.monitor.request_files import ask_pause
from pylucas.terminal.console import say


def run(arguments: list[str]) -> None:
    description = "Saves the work and frees the card. The pause lasts until `pylucas resume`, also over a restart."
    target = Target.parse("pause", description, arguments)
    target.ask(ask_pause)
    target.wait_for(lambda: [each.title for each in target.running() if not is_paused(each)])
    if paused := target.running():
        say(f"Paused {' and '.join(each.title for each in paused)} in {target.folder}, until `pylucas resume`.")
    else:
        say(f"{target.not_running()}. It will start paused, until `pylucas resume`.")
