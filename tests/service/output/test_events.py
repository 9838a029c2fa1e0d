import json
import shutil
import sys
import tempfile
from contextlib import suppress
from types import SimpleNamespace
from unittest import mock

import gmpy2
import psutil
import pytest

from pylucas.base.errors import RunError
from pylucas.cli import main
from pylucas.compute.progress import Progress
from pylucas.monitor import primes, verdicts
from pylucas.monitor.status import Status
from pylucas.service.folder import Folder
from pylucas.service.output import events as events_module
from pylucas.service.output.events import Event, Events
from pylucas.service.output.housekeeping import Housekeeping
from pylucas.settings.table import Settings
from pylucas.terminal.bar import render_bar
from tests.files import KEY
from tests.primality.fakes import Heard
from tests.service.faults import inject
from tests.service.process import append, patched, results, wait_until, write_ini

RECORDER = """
import json, os
with open("events.txt", "a") as file:
    print(json.dumps([os.environ[f"PYLUCAS_{name}"] for name in ("EVENT", "EXPONENT", "MESSAGE", "RESULT")]), file=file)
"""
SLOW_FOR_RESULTS = """
import os, time
if os.environ["PYLUCAS_EVENT"] == "result":
    while os.path.exists("slow"):
        time.sleep(0.05)
    raise SystemExit
"""
NONE_KNOWN = patched("pylucas.monitor.verdicts.KNOWN_PRIMES", "()")


def command(folder, script=RECORDER):
    (folder / "on event.py").write_text(script)
    return f'"{sys.executable}" -I -S "on event.py"'


def events(folder):
    path = folder / "events.txt"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def test_results_and_the_empty_queue_reach_the_command_and_their_text_stays_text(tmp_path, start, folder):
    name = "w $(mkdir a) `mkdir b` & mkdir c.txt"
    (folder / name).write_text("Test=1279\nPRP=1,2,1283,-1\n")
    write_ini(folder, OnEvent=command(folder), WorkFile=name)
    assert "Warning" not in start("--exit-when-idle").finish()
    prime, other = (folder / "results.txt").read_text().splitlines()
    assert events(folder) == [
        ["prime", "1279", "M1279 is prime, and is a known Mersenne prime.", prime],
        ["result", "1283", "M1283 is not prime (PRP-3).", other],
        ["idle", "", f"No work is left in {folder / name}.", ""],
    ]
    assert not any((folder / made).exists() for made in ("a", "b", "c.txt"))


def test_a_factor_is_an_event(folder, start):
    write_ini(folder, OnEvent=command(folder))
    start("2251", "--pm1", "50", "200").finish()
    ((kind, exponent, message, line),) = events(folder)
    factors = json.loads(line)["factors"]
    assert (kind, exponent) == ("factor", "2251") and factors
    assert all(factor in message and pow(2, 2251, int(factor)) == 1 for factor in factors)


@pytest.mark.parametrize(
    ("fields", "kind", "message"),
    [
        ({"status": "F", "worktype": "P-1", "factors": ["7", "9"]}, "factor", "M1283 has the factors 7, 9."),
        ({"status": "NF", "worktype": "P-1"}, "result", "P-1 found no factor of M1283."),
        ({"status": "C", "worktype": "Cert", "sha3-hash": "00"}, "result", "The Cert work on M1283 is done."),
        ({"status": "P", "known-factors": ["7"]}, "prime", "The cofactor of M1283 is a probable prime."),
    ],
)
def test_each_result_has_its_event(fields, kind, message):
    line = json.dumps(fields | {"exponent": 1283})
    assert Event.of_result(line) == Event(kind, message, 1283, line)


def test_a_failed_check_and_a_failed_card_are_told_once_however_often_they_come(folder, start):
    write_ini(folder, OnEvent=command(folder))
    (folder.parent / "noisy").touch()
    start("9719", "-f", "1K", prelude=inject("bad_roundoff(2048)")).finish()
    (folder.parent / "broken").touch()
    for _ in range(2):
        start("2311", prelude=inject("cuda_error()")).finish(1)
    assert [event[:2] for event in events(folder)] == [["error", "9719"], ["result", "9719"], ["error", ""]]
    assert "illegal memory access" in events(folder)[-1][2]


def test_a_failing_command_is_reported_once_and_a_hung_one_is_ended(folder, start):
    write_ini(folder, OnEvent=command(folder, "import sys; sys.exit('no route')"))
    service = start(prelude=patched("pylucas.service.output.event_command.TIME_LIMIT_SECONDS", "3"))
    service.wait_for('OnEvent command for the event idle failed with status 1: "no route"')
    command(folder, "import os, time\nif os.environ['PYLUCAS_EVENT'] == 'result': time.sleep(100)")
    append(folder / "worktodo.txt", "Test=2309\nTest=2311\n")
    service.wait_for(r"M\( 2311 \)C")
    service.wait_for("event result was ended after 3 seconds")
    wait_until(lambda: not any("on event" in line for line in command_lines(service.pid)), "the commands' end")
    assert (len(results(folder)), service.output.count("no route")) == (2, 1)


def command_lines(parent):
    for child in psutil.Process(parent).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            yield " ".join(child.as_dict(["cmdline"])["cmdline"] or ())


def test_a_nearly_full_disk_is_told_again_only_after_it_has_had_room(tmp_path):
    console, posted = mock.Mock(), []
    folder, settings = SimpleNamespace(path=tmp_path), SimpleNamespace(current=Settings())
    housekeeping, counts = Housekeeping(folder, settings, console, SimpleNamespace(post=posted.append)), []
    for gigabytes in (50, 0.9, 0.5, 1.1, 0.9, 3, 0.9):
        with mock.patch.object(shutil, "disk_usage", return_value=SimpleNamespace(total=1e11, free=gigabytes * 1e9)):
            housekeeping.run(Status("a", "cpu 0", "idle"), ())
        counts.append(len(posted))
    assert (counts, posted[0].kind, console.warning.call_count) == ([0, 1, 1, 1, 1, 1, 2], "disk", 2)


def test_a_result_that_is_held_up_is_an_error_and_stands_in_the_status(folder, start, capsys):
    def troubles():
        assert main(["status", "--json", str(folder)]) == 0
        return [each["text"] for each in json.loads(capsys.readouterr().out)["trouble"] if each["level"] == "error"]

    write_ini(folder, OnEvent=command(folder))
    (folder / "results.txt.lck").write_text("theirs")
    append(folder / "worktodo.txt", "Test=1009\n")
    start(prelude=patched("pylucas.service.retry.LASTING_SECONDS", 1))
    wait_until(lambda: [each for each in events(folder) if each[0] == "error" and "results.txt" in each[2]])
    wait_until(lambda: [text for text in troubles() if "is held up. Cannot write a result" in text])
    (folder / "results.txt.lck").unlink()
    wait_until(lambda: results(folder) and not troubles())


def test_a_prime_is_told_once_and_does_not_wait_for_the_results_file(folder, start):
    write_ini(folder, OnEvent=command(folder))
    (folder / "results.txt.lck").write_text("theirs")
    append(folder / "worktodo.txt", f"Test=1009\nTest={KEY},1279\n")
    service = start("--exit-when-idle")
    wait_until(lambda: events(folder), "the event", seconds=30)
    (folder / "results.txt.lck").unlink()
    service.finish()
    other, prime = (folder / "results.txt").read_text().splitlines()
    assert [(kind, line) for kind, _, _, line in events(folder)] == [("prime", prime), ("result", other), ("idle", "")]


def test_a_write_that_meets_a_quota_is_a_disk_event(folder, start):
    write_ini(folder, OnEvent=command(folder))
    service = start(prelude=inject("disk_fault()"))
    service.wait_for("No work is left")
    (folder.parent / "fault").write_text("EDQUOT")
    append(folder / "worktodo.txt", "Test=2309\n")
    wait_until(lambda: "disk" in [event[0] for event in events(folder)], "the event")


@pytest.mark.parametrize(("work", "kind"), [("Test=1279", "prime"), ("Pminus1=1,2,2251,-1,50,200", "factor")])
def test_a_find_that_waits_behind_a_slow_command_survives_a_kill(folder, start, work, kind):
    script = SLOW_FOR_RESULTS + RECORDER
    write_ini(folder, OnEvent=command(folder, script))
    (folder / "slow").touch()
    (folder / "worktodo.txt").write_text(f"Test=1009\n{work}\n")
    service = start(prelude=patched("pylucas.service.output.events._TURN_SECONDS", "1000"))
    wait_until(lambda: (folder / "worktodo.txt").read_text() == "", "both results")
    service.process.kill()
    service.process.wait()
    (folder / "slow").unlink()
    service.kill()
    start("--exit-when-idle").finish()
    assert [event[3] for event in events(folder) if event[0] == kind] == [
        (folder / "results.txt").read_text().splitlines()[1]
    ]
    assert not list(folder.glob(".pylucas-event-*"))


def test_a_start_after_a_kill_is_an_error_and_one_after_a_stop_is_not(folder, start):
    service = start()
    service.wait_for("No work is left")
    service.kill()
    write_ini(folder, OnEvent=command(folder))
    for _ in range(2):
        start("--exit-when-idle").finish()
        (folder / ".pylucas-last-error").unlink(missing_ok=True)
    assert [event[0] for event in events(folder)] == ["error", "idle", "idle"]
    assert "crashed or was killed" in events(folder)[0][2]


@pytest.fixture
def sender(tmp_path, monkeypatch):
    """Makes the thread of events alone, with a script for its command."""

    def make(script):
        settings = SimpleNamespace(current=Settings(on_event=command(tmp_path, script)))
        return Events(Folder(make.heard.notices), settings, lambda: False)

    monkeypatch.chdir(tmp_path)
    make.heard = Heard()
    return make


def test_an_error_counts_as_told_only_when_its_command_has_succeeded(tmp_path, sender):
    for script in ("raise SystemExit(1)", RECORDER, RECORDER):
        for message in ("The card has failed.", "The disk has failed."):
            with suppress(RunError), sender(script):
                raise RunError(message)
    assert [event[2].split()[4] for event in events(tmp_path)] == ["card", "disk"]


@pytest.mark.parametrize("failure", [RunError("The card has failed."), MemoryError(), ZeroDivisionError("a bug")])
def test_an_exit_waits_for_the_command_that_reports_the_failure(tmp_path, sender, monkeypatch, failure):
    monkeypatch.setattr(events_module, "_TURN_SECONDS", 0)
    with suppress(type(failure)), sender(RECORDER):
        raise failure
    assert [event[0] for event in events(tmp_path)] == ["error"]


def test_a_find_whose_command_fails_is_sent_again_and_by_one_instance_only(tmp_path, sender):
    prime = Event.of_result("M( 1279 )P, offset = 1, n = 1K, pylucas")
    with sender("raise SystemExit(1)") as first:
        first.post_result(prime.result)
    with sender(RECORDER), sender(RECORDER):
        pass
    assert events(tmp_path) == [["prime", "1279", prime.message, prime.result]]


def test_a_command_s_output_takes_no_disk(tmp_path, sender, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with sender(
        "import os, sys\nprint('y' * 100_000, flush=True)\nsys.exit(f'\\n{os.fstat(1).st_size > 70_000}')"
    ) as it:
        it.post(Event("idle", "No work is left."))
    assert sender.heard.saying('failed with status 1: "False"')


def test_a_new_prime_is_announced_until_its_file_is_deleted(folder, start, capsys):
    def status():
        assert main(["status", str(folder)]) == 0
        return capsys.readouterr().out

    write_ini(folder, OnEvent=command(folder))
    found = start("1279", "--prp", prelude=NONE_KNOWN).finish()
    notice = folder / "NEW-PRIME-M1279.txt"
    assert (folder / "results.txt").read_text() in notice.read_text() and "386 digits" in notice.read_text()
    ((kind, exponent, message, _),) = events(folder)
    assert (kind, exponent, "1279" in message) == ("prime", "1279", False)

    again = start(prelude=patched("pylucas.service.output.housekeeping.REMINDER_SECONDS", "0"))
    again.wait_for("Warning: M1279 may be a NEW MERSENNE PRIME")
    for text in (found, again.output, status()):
        assert "NEW MERSENNE PRIME" in text and "Tell GIMPS and nobody else" in text
    notice.unlink()
    assert "PRIME" not in status()


def test_a_new_prime_stands_in_the_progress_bar():
    with mock.patch("os.get_terminal_size", return_value=SimpleNamespace(columns=80)):
        bar = render_bar(*Progress(2309, "LL", 1, 2307, "cpu", 1024).bar(), 1, "utf-8", "NEW PRIME: read it")
    assert "NEW PRIME: read it" in bar and "M2309" in bar


def test_known_primes_are_called_known_and_share_one_line(tmp_path):
    for exponent in (2203, 1279):
        banner = primes.record(tmp_path, f"M( {exponent} )P, offset = 1, n = 1K, pylucas").banner()
        assert "known Mersenne prime" in banner and "GIMPS" not in banner
    assert primes.record(tmp_path, "M( 1283 )C, 0x0000000000000001, offset = 1, n = 1K, pylucas") is None
    (line,) = primes.reminder(primes.not_dealt_with(tmp_path))
    assert "M1279, M2203" in line


def test_the_known_primes_are_those_of_the_mathematics():
    small = [p for p in range(2, 2300) if gmpy2.is_prime(p) and gmpy2.is_prime(2**p - 1, 1)]
    assert (list(verdicts.KNOWN_PRIMES[: len(small)]), len(set(verdicts.KNOWN_PRIMES))) == (small, 52)
    assert all(map(gmpy2.is_prime, verdicts.KNOWN_PRIMES))
