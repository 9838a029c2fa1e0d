"""`pylucas resume`."""

from pylucas.cli.control.instances import Target, is_paused
from pylucas.monitor.request_files import ask_resume
from pylucas.terminal.console import say


def run(arguments: list[str]) -> None:
    target = Target.parse("resume", "Ends the pause that `pylucas pause` began.", arguments)
    target.ask(ask_resume)
    target.wait_for(lambda: [each.title for each in target.running() if is_paused(each)])
    for status in (running := target.running()):
        state = f"is still paused {status.pause.text}" if status.pause else "goes on"
        say(f"In {target.folder}, {status.title} {state}.")
    if not running:
        say(f"{target.not_running()}. This command ends a pause, and starts nothing.")
