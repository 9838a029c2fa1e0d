"""`pylucas web`: serves the page until it is stopped."""

import logging
import socket
import sys
import threading
import time

from waitress.server import create_server

from pylucas import system
from pylucas.base.errors import UsageError
from pylucas.cli.folders import add_folders, chosen_folders
from pylucas.cli.parsing import Parser, checked
from pylucas.web.app import Folders, create_app
from pylucas.web.hosts import is_loopback

_PORT = 8642
_READ_AHEAD_SECONDS = 60
_EVERY_ADDRESS = ("0.0.0.0", "::")


def run(arguments: list[str]) -> None:
    parser = Parser(
        "web", "Serves a page that shows the cards, their history, the queue and the results. It only reads."
    )
    parser.add_argument("--port", type=checked(_port), default=_PORT, metavar="N", help=f"default: {_PORT}")
    parser.add_argument(
        "--host",
        type=checked(_host),
        default="127.0.0.1",
        metavar="H",
        help="the address or name to listen on; 0.0.0.0 lets your whole network see the page (default: 127.0.0.1)",
    )
    add_folders(parser)
    flags = parser.parse(arguments)
    folders, stops = chosen_folders(parser, flags), list[str]()
    system.stay_awake(False)
    sys.setswitchinterval(system.THREAD_TURN_SECONDS)  # a long reading of the results must not hold up a request
    logging.getLogger("waitress").setLevel(logging.ERROR)  # it warns whenever a request has to wait
    listener = _listen(flags.host, flags.port)  # never closed, since the server's thread uses it until the process ends
    with system.on_signals(stops.append):
        source = Folders(folders)
        server = create_server(create_app(source, flags.host), sockets=[listener], ident="pylucas")
        threading.Thread(target=server.run, daemon=True).start()
        name = socket.gethostname() if flags.host in _EVERY_ADDRESS else flags.host
        print(f"The page is at http://{f'[{name}]' if ':' in name else name}:{listener.getsockname()[1]}/")
        if not is_loopback(flags.host):
            print("It has no password: whoever can reach this computer can read it.")
        print("Ctrl-C ends this server, and leaves the tests running.")
        threading.Thread(target=_read_ahead, args=[source], daemon=True).start()
        while not stops:
            time.sleep(0.2)


def _read_ahead(source: Folders) -> None:
    """Take in new results while nobody looks, so that a visitor does not wait for that."""
    while True:
        time.sleep(_READ_AHEAD_SECONDS)
        source.overview()


def _listen(host: str, port: int) -> socket.socket:
    """Waitress's own socket would share a port on Windows that another server has."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0].rstrip(".")
        raise UsageError(f"Cannot listen on {host}, port {port}: {cause}. Try another --port or --host.") from None


def _port(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 5 and int(text) < 2**16):
        raise ValueError("a port is a number from 1 to 65535, or 0 for any that is free")
    return int(text)


def _host(text: str) -> str:
    if not (host := text.strip().strip("[]")):
        raise ValueError("it is empty; 0.0.0.0 stands for every address")
    return host
