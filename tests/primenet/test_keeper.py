"""pylucas starts, restarts and stops the client, and says what has not arrived."""

import json
import subprocess
import sys

import psutil

from pylucas.base.notices import Notices
from pylucas.cli import main
from pylucas.monitor.document import read_settings
from pylucas.primenet.program import Client
from pylucas.service.client_keeper import IN_OWN_UNIT, ClientKeeper
from tests.files import KEY
from tests.primenet.joining import PRP, QUICK, as_if_joined, document, requests, set_server
from tests.service.process import append, is_running, patched, wait_until

RECORD_EVENT = f'OnEvent="{sys.executable}" -S event.py\n'


def client(folder, number):
    """Wait for the client's start with this number, from 1."""
    wait_until(lambda: len(requests(folder, "running")) >= number, "the client")
    return psutil.Process(int(requests(folder, "running")[number - 1]))


def record_errors(folder):
    program = "from os import environ as e\nif e['PYLUCAS_EVENT'] == 'error':\n"
    (folder / "event.py").write_text(f"{program} print(e['PYLUCAS_MESSAGE'], file=open('errors.txt', 'a'))")
    (folder / "errors.txt").touch()
    append(folder / "CUDALucas.ini", RECORD_EVENT)
    return lambda: (folder / "errors.txt").read_text()


def test_the_client_starts_with_pylucas_comes_back_after_a_kill_and_ends_with_it(folder, start, capsys):
    as_if_joined(folder, work=[PRP])
    service = start(prelude=QUICK)
    wait_until(lambda: requests(folder, "proof") and requests(folder, "result"))
    (folder / "worktodo-0.txt.lck").touch()
    client(folder, 1).kill()
    second = client(folder, 2)
    status = document(folder, capsys)
    assert status["primenet"].items() >= {"client": "running", "sent": 1, "credit": 1.5, "proofs": []}.items()
    assert [(result["delivery"], result["credit"]) for result in status["results"]] == [("sent", 1.5)]
    assert "AutoPrimeNet is not running, and will be started again" in service.stop()
    assert (is_running(second), document(folder, capsys)["primenet"]["client"]) == (False, "stopped")


def test_the_client_does_not_outlive_a_pylucas_that_is_killed(folder, start):
    as_if_joined(folder)
    service = start()
    first = client(folder, 1)
    service.kill()
    wait_until(lambda: not is_running(first))


def test_a_client_that_the_user_runs_is_left_alone(folder, start):
    as_if_joined(folder)
    with subprocess.Popen([sys.executable, "autoprimenet.py"], cwd=folder, stdout=subprocess.DEVNULL):
        theirs = client(folder, 1)
        try:
            service = start(prelude=QUICK)
            service.wait_for("AutoPrimeNet runs already")
            service.stop()
            assert (is_running(theirs), len(requests(folder, "running"))) == (True, 1)
        finally:
            theirs.kill()


def test_our_own_client_is_not_taken_for_the_user_s_as_it_ends(folder, monkeypatch):
    """On Windows the client is a child of the process that we start, and may end just after it has been found."""

    def find_and_end(_home, _program):
        launcher.stdin.close()
        assert launcher.stdout.readline().strip() == "ended"
        return [child]

    program = (
        "import subprocess, sys, time\n"
        "child = subprocess.Popen([sys.executable, '-c', 'import sys; sys.stdin.read()'], stdin=sys.stdin)\n"
        "print(child.pid, flush=True); child.wait(); print('ended', flush=True); time.sleep(600)"
    )
    keeper = ClientKeeper(lambda: folder, lambda: read_settings(folder), Notices())
    ours = Client(folder / "autoprimenet.py", folder)
    monkeypatch.setattr("pylucas.service.client_keeper.LOOK_SECONDS", -1)  # no process is too young to count
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as launcher:
        try:
            child = psutil.Process(int(launcher.stdout.readline()))
            monkeypatch.setattr("pylucas.primenet.turns.running_clients", lambda *_: [child, psutil.Process()])
            assert keeper._has_rival(ours, launcher)
            monkeypatch.setattr("pylucas.primenet.turns.running_clients", find_and_end)
            assert not keeper._has_rival(ours, launcher)
        finally:
            launcher.kill()


def test_an_idle_card_has_the_client_ask_for_work_at_once(folder, start):
    as_if_joined(folder)
    start(prelude=QUICK + patched("pylucas.service.client_keeper.IDLE_SECONDS", 0.5))
    client(folder, 1)
    set_server(folder, work=[PRP])
    wait_until(lambda: requests(folder, "result"))


def test_under_systemd_only_the_client_s_own_unit_runs_it(folder, start):
    as_if_joined(folder, PRP)
    start("--exit-when-idle", env={IN_OWN_UNIT: "1"}).finish()
    assert not (folder / "requests.txt").exists()
    unit = start("client")
    wait_until(lambda: requests(folder, "result"))
    running = client(folder, 1)
    unit.stop()
    assert not is_running(running)


def test_a_run_that_ends_with_its_queue_sends_its_last_result_and_a_trial_starts_no_client(folder, start):
    as_if_joined(folder, PRP)
    assert "AutoPrimeNet" not in start(1283).finish()
    start("--exit-when-idle").finish()
    assert (requests(folder, "result"), requests(folder, "proof")) == (["1277"], ["1277-2.proof"])


def test_a_result_that_another_card_leaves_during_the_last_upload_is_sent_too(folder, monkeypatch):
    def finish(exponent):
        result = {"status": "C", "exponent": exponent, "worktype": "PRP-3", "aid": KEY, "program": {"name": "prpll"}}
        append(folder / "results-0.txt", f"{json.dumps(result)}\n")

    def run(client, *arguments):
        real(client, *arguments)
        if requests(folder, "result") == ["1277"]:
            finish(1283)

    as_if_joined(folder)
    finish(1277)
    real = Client.run
    monkeypatch.setattr(Client, "run", run)
    monkeypatch.setattr(ClientKeeper, "_start", lambda _keeper: None)
    (keeper := ClientKeeper(lambda: folder, lambda: read_settings(folder), Notices())).start()
    keeper.close_after_sending(lambda: False)
    assert requests(folder, "result") == ["1277", "1283"]


def test_leave_waits_for_the_running_service(folder, start):
    as_if_joined(folder, PRP, work=[PRP.replace("1277", "1283")])
    append(folder / "CUDALucas.ini", "Paused=1\n")
    start(prelude=QUICK)
    client(folder, 1)
    leaving = start("leave")
    leaving.wait_for("Waiting for the queue")
    (folder / "CUDALucas.ini").write_text((folder / "CUDALucas.ini").read_text().replace("Paused=1", "Paused=0"))
    assert "All results and proofs have been sent" in leaving.finish()
    assert (requests(folder, "result"), requests(folder, "work")) == (["1277"], [])


def test_a_rejected_result_is_shown_and_is_an_error_event_once(folder, start, capsys):
    as_if_joined(folder, PRP, rejects=True)
    errors = record_errors(folder)
    service = start(prelude=QUICK)
    wait_until(lambda: "The result of M1277 was rejected. PrimeNet error 43" in errors())
    wait_until((folder / ".pylucas-told").exists)
    service.stop()
    for command in ("status", "results"):
        main([command, str(folder)])
        assert "REJECTED (PrimeNet error 43: Invalid assignment key. No such key)" in capsys.readouterr().out
    service = start(prelude=QUICK)
    client(folder, 2)
    assert "was rejected" not in service.stop()


def test_a_dead_client_and_a_result_that_has_waited_for_hours_are_shown_and_are_error_events(folder, start, capsys):
    as_if_joined(folder, crashes=True)
    errors = record_errors(folder)
    old = {"status": "C", "exponent": 1277, "worktype": "LL", "file-layout": "prpll", "aid": KEY}
    append(folder / "results-0.txt", json.dumps(old | {"timestamp": "2020-01-01 00:00:00"}) + "\n")
    slow = patched("pylucas.service.client_keeper.RESTART_SECONDS", 600)
    start(prelude=QUICK + slow + patched("pylucas.service.output.delivery_watch.CLIENT_SECONDS", 0.2))
    wait_until(lambda: "AutoPrimeNet is not running" in errors() and "M1277 has waited for hours" in errors())
    expected = {"client": "died", "failure": '"The stand-in has crashed"', "waiting": 1}
    wait_until(lambda: document(folder, capsys)["primenet"].items() >= expected.items())
