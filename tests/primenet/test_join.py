import errno
import io
import json
import os
import shutil
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from pylucas import __version__
from pylucas.base.errors import RunError
from pylucas.cli import main
from pylucas.cli.gimps import join as command
from pylucas.monitor.document import read_settings
from pylucas.primenet.config import ClientConfig
from pylucas.primenet.program import Client, usable_options
from pylucas.settings.ini_edit import change_ini
from tests.files import KEY, names
from tests.primenet.joining import PRP, QUICK, STAND_IN, as_if_joined, join, requests, set_server
from tests.service.process import append, wait_until, write_ini

OTHER = f"PRP={KEY[::-1]},1,2,1283,-1,70,0"


@pytest.fixture
def no_selftest(monkeypatch):
    monkeypatch.setattr(command, "run_brief_selftest", lambda settings: None)


def test_three_answers_lead_from_no_folder_to_a_sent_result_and_proof(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(command, "uses_gpu", lambda engine: False)
    monkeypatch.setattr("sys.stdin", io.StringIO("100%\nme\n\nyes\n"))
    folder = tmp_path / "new folder"
    assert main(["join", str(folder), "--client", str(STAND_IN)]) == 0
    said = capfd.readouterr().out
    assert [said.count(text) for text in ("That will not do", "Nobody has confirmed", "Self-test passed")] == [1] * 3
    assert requests(folder, "register") == [f"pylucas {__version__} 155"]

    set_server(folder, work=[PRP])
    assert main(["join", str(folder), "--yes"]) == 0
    assert "Nobody has confirmed" not in capfd.readouterr().out
    assert main(["leave", str(folder)]) == 0
    assert (requests(folder, "result"), len(requests(folder, "proof"))) == (["1277"], 1)


@pytest.mark.parametrize(
    ("flags", "typed", "status", "message"),
    [
        (["--client", "absent.py", "--user", "me", "--yes"], "", 2, "download.mersenne.ca"),
        (["--client", str(STAND_IN), "--yes"], "", 2, "Give --user"),
        (["--client", str(STAND_IN), "--user", "me", "--work", "first"], "", 2, "give --yes"),
        (["--client", str(STAND_IN), "--user", "me", "--work", "first"], "\n", 1, "Nothing was changed"),
        (["--work", "ll"], "", 2, "one of double-check"),
    ],
)
def test_nothing_is_written_without_all_the_answers(tmp_path, monkeypatch, capsys, flags, typed, status, message):
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    assert main(["join", str(tmp_path), *flags]) == status
    assert (message in capsys.readouterr().err, names(tmp_path)) == (True, [])


def test_a_card_that_fails_the_self_test_asks_for_no_work(folder, monkeypatch):
    def fail(settings):
        raise RunError("There was a bad selftest!")

    monkeypatch.setattr(command, "run_brief_selftest", fail)
    assert (join(folder, work=[PRP]), requests(folder, "register")) == (1, [])


def test_only_options_that_the_help_lists_and_does_not_call_deprecated_are_used(folder, capsys):
    text = "usage: x [--hidden]\n  -n N, --num-cache N\n      Cache.\n      Deprecated.\n  -W D, --days D  Days\n"
    assert usable_options(text) == {"--days"}
    later = folder / "later.py"
    later.write_text(STAND_IN.read_text().replace('action="store_true"', 'action="store_true", help="deprecated"'))
    assert join(folder, "--client", str(later)) == 2
    assert "has no option --prpll, or calls it deprecated" in capsys.readouterr().err


@pytest.mark.usefixtures("no_selftest")
def test_joining_again_changes_the_work_and_loses_no_line_result_or_setting(folder):
    as_if_joined(folder, PRP)
    append(folder / "CUDALucas.ini", "ReportIterations=77 # mine\n")
    append(folder / "prime.ini", "CertWork = True\nQuitGIMPS = 1\nComputerID = attic\n")
    unsent = {"exponent": 1283, "worktype": "PRP-3", "status": "C", "file-layout": "prpll", "program": "pylucas"}
    append(folder / "results-0.txt", f"{json.dumps(unsent)}\n")
    assert join(folder, "--work", "p-1") == 0
    settings, config = read_settings(folder), ClientConfig(folder)
    assert (settings.layout.name, settings.report_iterations, settings.proof_power) == ("prmers", 77, 2)
    assert (config.get("ComputerID"), config.get("CertWork"), config.is_leaving) == ("attic", None, False)
    assert [(folder / name).read_text() for name in ("worktodo.txt", "worktodo-0.txt")] == [f"{PRP}\n", ""]
    assert (requests(folder, "result"), requests(folder, "register")) == (["1283"], [f"pylucas {__version__} 4"])


@pytest.mark.usefixtures("no_selftest")
def test_the_speed_and_limit_of_tests_are_not_taken_for_those_of_trial_factoring(folder):
    as_if_joined(folder)
    append(folder / "prime.ini", "MaxExponents = 15\n[Internals]\nmsec_per_iter = 1.5\nexponent = 77232917\n")
    assert join(folder, "--work", "trial-factoring") == 0
    config = ClientConfig(folder)
    assert (config.get("MaxExponents"), config.get("msec_per_iter", "Internals")) == (None, None)
    assert (read_settings(folder).layout.name, config.get("WorkPreference")) == ("mfaktc", "12")


@pytest.mark.usefixtures("no_selftest")
def test_the_trials_of_a_folder_stay_out_of_gimps_when_it_joins(folder, start):
    write_ini(folder, Layout="prmers", ProofPower=2)
    start(1277, "--prp").finish()
    append(folder / "results.txt", '{"status":"P","exponent":1279,"worktype":"LL","file-layout":"prmers"}\n')
    append(folder / "worktodo.txt", "Test=2203")
    assert join(folder, "--work", "cofactor", work=[PRP]) == 0
    assert (requests(folder, "result"), requests(folder, "proof")) == ([], [])
    assert (folder / "worktodo.txt").read_text() == f"# Test=2203\n{PRP}\n"
    assert (folder / "trial-proofs/1277-2.proof").exists()


@pytest.mark.usefixtures("no_selftest")
def test_each_card_gets_a_line_and_the_machine_is_registered_with_its_gpu(folder, monkeypatch):
    found = [SimpleNamespace(name="NVIDIA GeForce RTX 3060", uuid=f"GPU-{number}") for number in range(3)]
    monkeypatch.setattr(command, "uses_gpu", lambda engine: True)
    monkeypatch.setattr(command.cards, "visible_cards", lambda: found)
    assert join(folder, work=[PRP, OTHER, PRP.replace("1277", "1289"), PRP.replace("1277", "1291")]) == 0
    assert (len(requests(folder, "work")), ClientConfig(folder).get("CpuBrand")) == (3, found[0].name)
    assert read_settings(folder).device_number == "all"


@pytest.mark.usefixtures("no_selftest")
def test_a_server_that_is_down_is_said_to_be(folder, capsys):
    assert join(folder, down=True) == 1
    assert "Error while registering" in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_changing_the_ini_keeps_all_else_in_it(tmp_path, encoding):
    ini = tmp_path / "CUDALucas.ini"
    ini.write_bytes("# caf\xe9\r\nlayout = cudalucas ; why\r\n[card 1]\r\nPolite=1".encode(encoding))
    ini.chmod(0o600)
    mode = ini.stat().st_mode
    change_ini(ini, {"Layout": "prpll", "PrimeNetClient": "my #1/client.py"})
    expected = 'PrimeNetClient="my #1/client.py"\r\n# caf\xe9\r\nlayout =prpll ; why\r\n[card 1]\r\nPolite=1'
    assert (ini.read_bytes(), ini.stat().st_mode) == (expected.encode(encoding), mode)
    assert read_settings(tmp_path).primenet_client.parts == ("my #1", "client.py")


def test_leave_now_gives_the_assignments_back_and_keeps_the_user_s_own_line(folder):
    as_if_joined(folder, PRP, "Test=N/A,1289", OTHER)
    assert main(["leave", "--now", str(folder)]) == 0
    assert (requests(folder, "unreserve"), ClientConfig(folder).is_leaving) == (["1277", "1283"], True)
    assert (folder / "worktodo-0.txt").read_text() == "Test=N/A,1289\n"


def test_leave_says_what_has_not_arrived(folder, start, capsys):
    as_if_joined(folder, PRP, down=True)
    start("--exit-when-idle").finish()
    append(folder / "worktodo-0.txt", f"{OTHER}\n")
    assert main(["leave", "--now", str(folder)]) == 1
    assert capsys.readouterr().err.splitlines()[1:4] == [
        "  M1283 is not given back.",
        "  M1277 is not prime (PRP-3): not sent.",
        "  The proof 1277-2.proof is not uploaded.",
    ]


@pytest.fixture
def their_folder():
    """Another account's, in a place that it can reach. Its client notes the rights with which it is run."""
    if os.geteuid() != 0:
        pytest.skip("changes the owners of files")
    with tempfile.TemporaryDirectory() as name:
        os.chown(folder := Path(name), 12345, 12345)
        note = "import os; print(os.getresuid(), os.getresgid(), os.getgroups(), file=open('rights', 'a'))\n"
        (folder / "autoprimenet.py").write_text(note + STAND_IN.read_text())
        write_ini(folder)
        set_server(folder, work=[PRP])
        yield folder


@pytest.mark.linux("owners of files")
@pytest.mark.parametrize("work", ["first", "p-1"])
def test_root_runs_the_client_only_as_the_folder_s_owner(their_folder, no_selftest, monkeypatch, capsys, work):
    monkeypatch.chdir(their_folder)
    assert main(["join", "--user", "me", "--work", work, "--yes"]) == 0
    assert (main(["leave"]), "Start it as the folder's owner" in capsys.readouterr().err) == (2, True)
    assert (main(["leave", "--now"]), requests(their_folder, "unreserve")) == (0, ["1277"])
    assert set((their_folder / "rights").read_text().splitlines()) == {f"{(12345,) * 3} {(12345,) * 3} []"}
    still_roots = {path.name for path in their_folder.rglob("*") if path.stat().st_uid == 0}
    assert still_roots == {"autoprimenet.py", "server.json", "CUDALucas.ini"}


@pytest.mark.linux("owners of files")
def test_root_s_own_client_is_copied_to_where_the_folder_s_owner_can_read_it(their_folder, tmp_path, no_selftest):
    tmp_path.chmod(0o700)
    client = shutil.copy(STAND_IN, tmp_path)
    assert main(["join", str(their_folder), "--user", "me", "--yes", "--client", client]) == 0
    assert str(read_settings(their_folder).primenet_client) == STAND_IN.name


@pytest.mark.linux("modes of files")
@pytest.mark.parametrize("mode", [0o664, 0o600])
def test_the_work_file_keeps_its_mode_when_the_client_replaces_it(folder, mode):
    as_if_joined(folder, PRP)
    (folder / "worktodo-0.txt").chmod(mode)
    assert (main(["leave", "--now", str(folder)]), (folder / "worktodo-0.txt").stat().st_mode & 0o777) == (0, mode)


@pytest.mark.linux("modes of files")
def test_it_does_so_beside_a_running_pylucas_too_unless_the_user_has_changed_the_mode(folder, start):
    as_if_joined(folder)
    (path := folder / "worktodo-0.txt").chmod(0o664)
    start(prelude=QUICK).wait_for("Started AutoPrimeNet")
    (folder / "new").touch(0o600)
    (folder / "new").replace(path)
    wait_until(lambda: path.stat().st_mode & 0o777 == 0o664)
    path.chmod(0o600)
    time.sleep(0.3)
    assert path.stat().st_mode & 0o777 == 0o600


def test_the_client_imports_nothing_from_the_work_folder(folder, no_selftest):
    (folder / "json.py").write_text("raise SystemExit('imported')\n")
    assert join(folder) == 0


@pytest.mark.linux("systemd")
def test_a_service_gets_its_own_copy_of_the_client(folder, no_selftest, monkeypatch):
    monkeypatch.setattr("pylucas.cli.folders.service_folders", lambda: [folder])
    for flags in (["--client", str(STAND_IN)], []):
        assert main(["join", str(folder), "--user", "me", "--yes", *flags]) == 0
        assert str(read_settings(folder).primenet_client) == STAND_IN.name
        assert (folder / STAND_IN.name).read_bytes() == STAND_IN.read_bytes()


def test_joining_a_stopped_service_s_folder_says_to_start_the_service(folder, no_selftest, monkeypatch, capsys):
    monkeypatch.setattr("pylucas.cli.folders.service_folders", lambda: [folder])
    join(folder)
    assert capsys.readouterr().out.endswith("Now start the service, which runs AutoPrimeNet too.\n")


def test_leave_tells_another_account_who_may_run_it(folder, monkeypatch, capsys):
    def refuse(*arguments):
        raise PermissionError(errno.EACCES, "Permission denied", "prime.ini")

    as_if_joined(folder)
    monkeypatch.setattr(Client, "start", refuse)
    assert main(["leave", str(folder)]) == 2
    assert "as the folder's owner, or with sudo" in capsys.readouterr().err


def test_a_running_service_finds_its_new_work_file_as_the_folder_joins(folder, no_selftest, start):
    (folder / "worktodo.txt").touch()
    service = start()
    service.wait_for("No work is left")
    join(folder)
    service.wait_for("Started AutoPrimeNet")
    assert "There is no work file" not in service.output


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_client_can_read_a_prime_ini_that_notepad_has_saved(folder, encoding):
    as_if_joined(folder, PRP)
    (folder / "prime.ini").write_text((folder / "prime.ini").read_text(), encoding)
    assert (main(["leave", "--now", str(folder)]), requests(folder, "unreserve")) == (0, ["1277"])
