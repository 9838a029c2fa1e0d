"""From an empty folder to a sent result, with `pylucas join` and the real AutoPrimeNet in $AUTOPRIMENET."""

import hashlib
import json
import shlex
import sys
import zipfile
from pathlib import Path

import pytest

from pylucas import __version__
from pylucas.monitor.status import read_statuses
from pylucas.primenet.turns import running_clients
from pylucas.settings.ini_edit import change_ini
from tests.deployment import primenet_mock
from tests.deployment.test_autoprimenet import CLIENT, KEY, NUMBER, ONLY_LOOPBACK, finished, needs_client, sent
from tests.primenet.joining import QUICK, document
from tests.service.process import Service, append, lucas_res64, patched, prp_res64, wait_until, write_ini

pytestmark = needs_client
PRP = {"w": 150, "k": KEY, "n": 9973, "sf": 70, "saved": 0, **NUMBER}
COFACTOR = PRP | {"n": 1009, "sf": 99, "base": 3, "rt": 5, "kf": 3454817}


class Gimps:
    """A folder, and a client that can reach only the mock."""

    def __init__(self, tmp_path):
        self.folder, self._scenario, self.client = tmp_path / "work", tmp_path / "scenario.json", tmp_path / "client"
        self.folder.mkdir()
        write_ini(self.folder, ProofPower=3)
        words = [*ONLY_LOOPBACK, sys.executable, primenet_mock.__file__, self._scenario, Path(CLIENT).absolute()]
        self.client.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} --no-version-check "$@"\n')
        self.client.chmod(0o755)
        self.prelude = QUICK + patched("pylucas.cli.gimps.join.run_brief_selftest", "lambda settings: None")
        self.set_server()

    @property
    def seen(self):
        return json.loads(self._scenario.read_text())

    def set_server(self, **scenario):
        self._scenario.write_text(json.dumps({"tests": [], "certs": [], "requests": []} | scenario))

    def start(self, *words):
        return Service(self.folder, *words, prelude=self.prelude)

    def run(self, *words, status=0):
        with self.start(*words) as service:
            return service.finish(status, seconds=600)

    def join(self, *flags, status=0):
        return self.run("join", "--user", "ANONYMOUS", "--client", self.client, "--yes", *flags, status=status)


@pytest.fixture
def gimps(tmp_path):
    return Gimps(tmp_path)


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("work", "preference", "assignment", "answer"),
    [
        ("double-check", 155, PRP | {"dc": 1}, None),
        ("first", 150, PRP, None),
        ("record", 152, PRP, None),
        ("100m", 153, PRP, None),
        ("cofactor", 160, COFACTOR, "17E68FD77E2CEE81"),
        ("p-1", 4, {"w": 4, "k": KEY, "n": 20000077, "sf": 30, "saved": 0.0005, **NUMBER}, ["437721685223"]),
        ("trial-factoring", 12, {"w": 2, "k": KEY, "n": 86000063, "sf": 35, "ef": 36}, ["61920045361"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_kind_of_work_goes_round(gimps, capsys, work, preference, assignment, answer):
    gimps.set_server(tests=[assignment])
    gimps.join("--work", work)
    assert sent(gimps.seen, "uc")[0]["a"] == f"Linux64,pylucas,v{__version__}"
    assert sent(gimps.seen, "po")[0]["w"] == str(preference)
    change_ini(gimps.folder / "CUDALucas.ini", {"DefaultB1": "31", "DefaultB2": "353"})  # timing would choose them
    with gimps.start() as service:
        wait_until(
            lambda: sent(gimps.seen, "ar") and (assignment["w"] != 150 or "proof" in gimps.seen),
            seconds=800 if work == "p-1" else 90,
        )
        wait_until(lambda: document(gimps.folder, capsys)["primenet"]["credit"] == 2.5)
        service.stop()
    assert finished(gimps.seen) == [(KEY, answer or f"{prp_res64(9973):016X}", True)]
    if assignment["w"] == 150:
        assert hashlib.md5(bytes.fromhex(gimps.seen["proof"])).hexdigest() == sent(gimps.seen, "ar")[0]["ph"]
    assert running_clients(gimps.folder, None) == []


def test_a_line_of_text_without_a_key_is_not_sent_and_the_work_file_keeps_its_mode(gimps):
    line = "M( 2000003 )C, 0x0123456789abcdef, offset = 7, n = 100K, CUDALucas v2.06-pylucas-0.2.0"
    append(gimps.folder / "results.txt", f"{line}\n")
    (work := gimps.folder / "worktodo.txt").touch()
    work.chmod(0o664)
    gimps.set_server(tests=[COFACTOR])
    gimps.join("--work", "cofactor")
    assert "NOT SENT" in gimps.run("leave", "--now", status=1)
    assert (sent(gimps.seen, "ar"), work.read_text(), work.stat().st_mode & 0o777) == ([], "", 0o664)


def test_kills_of_the_client_and_of_pylucas_lose_nothing_and_repeat_nothing(gimps):
    gimps.set_server(tests=[PRP])
    gimps.join()
    gimps.run("--stop-at", 5000)
    append(gimps.folder / "CUDALucas.ini", "Paused=1\n")
    with gimps.start():
        (first,) = wait_until(lambda: running_clients(gimps.folder, None))
        (gimps.folder / "worktodo-0.txt.lck").touch()
        first.kill()
        wait_until(lambda: set(running_clients(gimps.folder, None)) - {first})
    wait_until(lambda: not running_clients(gimps.folder, None))
    ini = gimps.folder / "CUDALucas.ini"
    ini.write_text(ini.read_text().replace("Paused=1", ""))
    assert "All results and proofs have been sent" in gimps.run("leave")
    assert (finished(gimps.seen), "proof" in gimps.seen) == ([(KEY, f"{prp_res64(9973):016X}", True)], True)


@pytest.mark.timeout(900)
def test_two_cards_share_one_client_which_passes_to_the_card_that_stays(gimps):
    gimps.set_server(tests=[PRP])
    gimps.join()
    with gimps.start("-d", "0,1") as service:
        owner = service.wait_for(r"\[cpu (.)\] Started AutoPrimeNet")[1]
        wait_until(lambda: "M9973 PRP" in service.output)
        wait_until(lambda: [status.state for status in read_statuses(gimps.folder)] == ["idle"] * 2)
        assert service.output.count("Started AutoPrimeNet") == 1
        gimps.run("stop", "-d", owner)
        wait_until(lambda: "proof" in gimps.seen, seconds=800)
        wait_until(lambda: service.output.count("Started AutoPrimeNet") == 2)
        assert len(wait_until(lambda: running_clients(gimps.folder, None))) == 1
        gimps.run("stop")
        service.finish()
    assert finished(gimps.seen) == [(KEY, f"{prp_res64(9973):016X}", True)]
    assert running_clients(gimps.folder, None) == []


def test_a_server_that_is_down_holds_up_join_and_leave_until_it_is_back(gimps, capsys):
    gimps.set_server(is_down=True)
    assert "Error while registering" in gimps.join(status=1)
    gimps.set_server(tests=[PRP])
    gimps.join()
    gimps.set_server(is_down=True)
    said = gimps.run("leave", status=1)
    assert "M9973 is not prime (PRP-3): not sent." in said
    assert "is not uploaded" in said
    assert document(gimps.folder, capsys)["primenet"].items() >= {"waiting": 1, "sent": 0, "leaving": True}.items()
    gimps.set_server(tests=[COFACTOR])
    gimps.run("leave")
    assert (len(finished(gimps.seen)), sent(gimps.seen, "ga")) == (1, [])


def test_a_rejected_result_is_shown_and_joining_again_changes_the_mode(gimps, capsys):
    gimps.set_server(tests=[PRP])
    gimps.join()
    append(gimps.folder / "worktodo-0.txt", f"DoubleCheck={KEY[::-1]},4441,70,1\n")
    gimps.set_server(errors={"ar": 43})
    gimps.join("--work", "p-1")
    assert sent(gimps.seen, "po")[0]["w"] == "4"
    with gimps.start() as service:
        service.wait_for("The result of M4441 was rejected. PrimeNet error 43: .*The mock refuses")
    assert finished(gimps.seen)[1] == (KEY[::-1], f"{lucas_res64(4441):016X}", True)
    status = document(gimps.folder, capsys)
    assert [result["delivery"] for result in status["results"]] == ["rejected"] * 2
    assert status["primenet"]["last_check_in"]


def test_each_of_three_cards_gets_a_line(gimps):
    gimps.prelude += patched("pylucas.cli.gimps.join._cards", "lambda settings: [card] * 3").replace(
        "\n", "\ncard = mock.Mock(uuid='0')\ncard.name = 'NVIDIA GeForce RTX 3060'\n", 1
    )
    gimps.set_server(tests=[PRP | {"n": n, "k": f"{n:032X}"} for n in (9973, 10007, 10009, 10037)])
    gimps.join()
    assert (len(gimps.seen["tests"]), sent(gimps.seen, "uc")[0]["c"]) == (1, "NVIDIA GeForce RTX 3060")


def test_leave_now_gives_the_assignment_back(gimps):
    gimps.set_server(tests=[PRP])
    gimps.join()
    gimps.run("leave", "--now")
    assert [request["k"] for request in sent(gimps.seen, "au")] == [KEY]
    assert (gimps.folder / "worktodo-0.txt").read_text() == ""


def test_the_client_s_mail_on_a_prime_has_our_last_save(gimps):
    """It treats the prime cofactor of M3359 as it would a new prime. It packs the files before it calls the server."""
    gimps.set_server(tests=[COFACTOR | {"n": 3359, "kf": 6719}])
    gimps.join()
    config = gimps.folder / "prime.ini"
    config.write_text(config.read_text().replace("[Email]", "[Email]\nfromemail = me@example.org\nsmtp = 127.0.0.1:1"))
    gimps.run("--stop-at", 3000)
    gimps.run("leave")
    with zipfile.ZipFile(gimps.folder / "attachments.zip") as mail:
        (save,) = (name for name in mail.namelist() if name.endswith(".prp"))
        assert mail.read(save) == (gimps.folder / "M3359.prp.old.prime").read_bytes()
