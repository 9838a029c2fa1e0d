"""Nothing is overlooked, or sent twice, when a folder joins, changes its layout, or leaves."""

import json
import shutil
from types import SimpleNamespace

import pytest

from pylucas.base.notices import Notices
from pylucas.cli import main
from pylucas.cli.gimps import join as command
from pylucas.cli.gimps import leave, moving
from pylucas.monitor.delivery import read_outbox
from pylucas.monitor.document import read_settings
from pylucas.monitor.status import Status
from pylucas.primenet.config import ClientConfig
from pylucas.primenet.program import Client
from pylucas.service.output.delivery_watch import DeliveryWatch
from pylucas.work.inbox import note_old_lines
from tests.files import KEY
from tests.primenet.joining import PRP, STAND_IN, as_if_joined, document
from tests.primenet.test_log import CREDIT, REFUSAL, SENDING, log_of
from tests.service.process import append
from tests.support import SAMPLES

OTHER = f"PRP={KEY[::-1]},1,2,1283,-1,70,0"
LUCAS_RESULT = "M( 2000003 )C, 0x0123456789abcdef, offset = 7, n = 100K, CUDALucas v2.06-pylucas-0.2.0"


def result(exponent, **fields):
    """As PRPLL itself would leave it."""
    usual = {"status": "C", "exponent": exponent, "worktype": "PRP-3", "aid": KEY, "program": {"name": "prpll"}}
    return json.dumps(usual | fields) + "\n"


def fates(folder):
    return [(each.state, each.credit) for each in read_outbox(folder, read_settings(folder)).results]


@pytest.fixture
def folder(folder, monkeypatch):
    """It has joined. Its client does nothing, as when the server is down, which saves the time of starting it."""
    as_if_joined(folder)
    monkeypatch.setattr(command, "run_brief_selftest", lambda settings: None)
    monkeypatch.setattr(Client, "offers", lambda client, option: True)
    monkeypatch.setattr(Client, "run", lambda client, options: None)
    return folder


def join(folder, work):
    return main(["join", str(folder), "--user", "me", "--client", str(STAND_IN), "--work", work, "--yes"])


def test_a_result_is_not_sent_again_after_a_change_of_layout_and_back(folder):
    append(folder / "results-0.txt", line := result(1277))
    assert join(folder, "p-1") == 0
    assert (folder / "results.txt").read_text() == line
    append(folder / "results_sent.txt", line)
    assert join(folder, "first") == 0
    assert [(folder / name).read_text() for name in ("results-0.txt", "results_sent-0.txt")] == [line] * 2
    assert join(folder, "trial-factoring") == 0
    assert fates(folder) == [("sent", None)]


@pytest.mark.parametrize(
    ("work", "files"), [("first", ("worktodo-0.txt", "results-0.txt")), ("p-1", ("worktodo.txt", "results.txt"))]
)
def test_the_lines_and_unsent_results_of_prpll_s_two_workers_come_together(folder, work, files):
    append(folder / "prime.ini", "NumWorkers = 2\n")
    append(folder / "worktodo-0.txt", f"{PRP}\n")
    append(folder / "worktodo-1.txt", f"{OTHER}\n")
    append(folder / "results-1.txt", result(1289) + result(1291))
    append(folder / "results_sent-1.txt", result(1289))
    assert join(folder, work) == 0
    assert [(folder / name).read_text() for name in files] == [f"{PRP}\n{OTHER}\n", result(1291)]
    assert (ClientConfig(folder).get("NumWorkers"), (folder / "worktodo-1.txt").read_text()) == (None, "")


def test_a_join_that_was_cut_short_is_completed_by_the_next(folder, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    append(folder / "worktodo-0.txt", f"{PRP}\n")
    with monkeypatch.context() as patch:
        patch.setattr(moving, "carry_over", interrupt)
        assert join(folder, "p-1") == 1
    assert (join(folder, "p-1"), (folder / "worktodo.txt").read_text()) == (0, f"{PRP}\n")


def test_a_client_that_serves_several_folders_gets_no_rival_and_is_not_changed(folder, capsys):
    (folder / "card").mkdir()
    append(folder / "prime.ini", "directory = card\n")
    before = (folder / "prime.ini").read_text()
    assert (join(folder / "card", "first"), join(folder, "first")) == (2, 2)
    assert capsys.readouterr().err.count("named with --dir") == 2
    assert ((folder / "prime.ini").read_text(), list((folder / "card").iterdir())) == (before, [])


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("worktodo.txt", f"{PRP}\n", "M1277 is not given back"),
        ("worktodo-0.add", f"{PRP}\n", "M1277 is not given back"),
        ("worktodo-0.txt", f"ECM2={KEY},1,2,1277,-1,50000,0,10\n", "worktodo-0.txt, line 1 has an assignment"),
        ("worktodo-1.txt", f"{PRP}\n", "worktodo-1.txt, line 1 has an assignment"),
        ("results-1.txt", result(1277), "M1277 is not prime (PRP-3): not sent"),
        ("results.txt", result(1277, program={"name": "pylucas"}), "and then delete the line"),
        ("NEW-PRIME-M1277.txt", "", "its verifiers need this folder"),
        ("card.txt", f"{PRP}\n", "M1277 is not given back. The client sees its line only if"),
        ("card-results.txt", result(1277, program={"name": "pylucas"}), "in card-results.txt: NOT SENT"),
        ("results.txt", f"{LUCAS_RESULT}\n", "M2000003 is not prime (LL), in results.txt: NOT SENT"),
    ],
    ids=range(10),
)
def test_leave_does_not_give_up_a_folder_that_still_has_something(folder, capsys, name, text, said):
    append(folder / "prime.ini", "NumWorkers = 2\n")
    append(folder / "CUDALucas.ini", "[card 1]\nWorkFile=card.txt\nResultsFile=card-results.txt\n")
    note_old_lines(folder / "worktodo.txt")
    append(folder / name, text)
    assert (main(["leave", "--now", str(folder)]), said in capsys.readouterr().err) == (1, True)
    for each in (name, "worktodo-0.txt"):
        (folder / each).unlink(missing_ok=True)
    assert main(["leave", "--now", str(folder)]) == 0


def test_leave_sees_a_line_that_a_running_instance_has_yet_to_move(folder, monkeypatch, capsys):
    running = [Status("cpu-0", "cpu 0", state="idle", work_file=str(folder / "worktodo-0.txt"))]
    monkeypatch.setattr("pylucas.cli.gimps.leave.running_statuses", lambda _: running)
    monkeypatch.setattr("pylucas.cli.gimps.leave.SETTLE_SECONDS", 0)
    note_old_lines(folder / "worktodo.txt")
    append(folder / "worktodo.txt", PRP)
    assert (main(["leave", "--now", str(folder)]), "M1277 is not given back" in capsys.readouterr().err) == (1, True)


def test_leave_waits_for_a_lock_on_the_work_file_and_asks_for_each_worker_s_line_to_be_given_back(folder, monkeypatch):
    asked = []
    append(folder / "prime.ini", "NumWorkers = 2\n")
    append(folder / "worktodo-0.add", f"{PRP}\nTest=1289\n")
    append(folder / "worktodo-1.txt", f"{OTHER}\n")
    (lock := folder / "worktodo-0.txt.lck").write_text("theirs")
    monkeypatch.setattr(leave, "time", SimpleNamespace(monotonic=lambda: 0, sleep=lambda _: lock.unlink()))
    monkeypatch.setattr(Client, "run", lambda client, options: asked.append(options.get("--unreserve")))
    main(["leave", "--now", str(folder)])
    assert list(filter(None, asked)) == [1277, 1283]


def test_join_does_not_send_what_the_user_has_put_in_an_archive(folder):
    append(folder / "results-2025.txt", result(1277))
    assert (join(folder, "first"), fates(folder)) == (0, [])


@pytest.mark.parametrize("has_joined", [False, True])
@pytest.mark.parametrize("kinds", [["first", "p-1"], ["cofactor", "cofactor", "first"]], ids="-".join)
def test_join_leaves_a_line_of_text_without_a_key_for_the_user_to_send(folder, has_joined, kinds):
    if not has_joined:
        (folder / "prime.ini").unlink()
    append(folder / "results.txt", f"{LUCAS_RESULT}\n")
    for work in kinds:
        assert (join(folder, work), fates(folder)) == (0, [("by hand", None)])
    assert (folder / "results_sent.txt").read_text() == f"# not sent: {LUCAS_RESULT}\n{LUCAS_RESULT}\n"


def test_a_line_of_text_that_the_client_was_about_to_send_is_still_sent_after_joining(folder):
    (folder / "prime.ini").write_text("[PrimeNet]\ncudalucas = True\n")
    append(folder / "results.txt", f"{LUCAS_RESULT}\n")
    assert (join(folder, "p-1"), fates(folder)) == (0, [("waiting", None)])


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("plain", ["Test=4441\n", "Test=4441\r\n", "# MINE\nTest=4441"], ids=range(3))
@pytest.mark.parametrize(("work", "name"), [("first", "worktodo-0.txt"), ("p-1", "worktodo.txt")])
def test_join_changes_nothing_if_plain_text_was_appended_to_utf_16(folder, capsys, encoding, plain, work, name):
    (folder / name).write_bytes("\ufeff# \u597d\r\nTest=4447\r\n".encode(encoding) + plain.encode())
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert join(folder, work) == 2
    assert f"{name}, line 3: the file is UTF-16" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_join_moves_lines_between_work_files_of_two_encodings(folder):
    append(folder / "worktodo-0.txt", "# \u597d\nTest=4451\n")
    (folder / "worktodo.txt").write_bytes("Test=4441\r\n".encode("utf-16"))
    assert join(folder, "p-1") == 0
    assert (folder / "worktodo.txt").read_text("utf-8") == "Test=4441\n# \u597d\nTest=4451\n"


@pytest.mark.parametrize(("work", "name"), [("first", "worktodo-0.txt"), ("p-1", "worktodo.txt")])
def test_join_takes_in_the_add_file_and_names_a_trial_that_it_sets_aside(folder, capsys, work, name):
    (folder / "worktodo-0.add").write_bytes(f"{PRP}\n# caf\xe9\nTest=2203\n".encode("latin-1"))
    assert (join(folder, work), '"Test=2203" is a trial' in capsys.readouterr().out) == (0, True)
    assert (folder / name).read_text() == f"{PRP}\n# caf\\xe9\n# Test=2203\n"


def test_the_answer_to_one_result_is_not_taken_for_that_to_another_of_the_same_number(folder):
    log_of(folder, SENDING, CREDIT, SENDING.replace("AB.", "CD."), *REFUSAL)
    (folder / "log").rename(folder / "autoprimenet.log")
    lines = [result(1277, res64="ab"), result(1277, res64="CD"), result(1277, res64="ab", worktype="LL")]
    append(folder / "results-0.txt", "".join(lines))
    append(folder / "results_sent-0.txt", "".join(lines[:2]))
    assert fates(folder) == [("sent", 12.5), ("rejected", None), ("waiting", None)]


def test_a_rejection_and_a_credit_outlast_the_client_s_log(folder):
    log_of(folder, SENDING, CREDIT, SENDING.replace("1277", "1283"), *REFUSAL)
    (folder / "log").rename(folder / "autoprimenet.log")
    for name in ("results-0.txt", "results_sent-0.txt"):
        append(folder / name, result(1277) + result(1283))
    home, settings = SimpleNamespace(path=folder, notices=Notices()), SimpleNamespace(current=read_settings(folder))
    DeliveryWatch(home, settings, SimpleNamespace(post=lambda event: None))._step()
    (folder / "autoprimenet.log").unlink()
    assert fates(folder) == [("sent", 12.5), ("rejected", None)]


def test_the_sample_of_kept_answers_opens(folder):
    shutil.copy(SAMPLES / "answers-1.jsonl", folder / ".pylucas-answers-1.jsonl")
    append(folder / ".pylucas-answers-1.jsonl", '["cut sh')
    lines = result(1277, timestamp="2026-03-01 10:00:00") + result(1283, timestamp="2026-03-02 10:00:00")
    for name in ("results-0.txt", "results_sent-0.txt"):
        append(folder / name, lines)
    assert fates(folder) == [("sent", 12.5), ("rejected", None)]


def test_a_trial_from_the_command_line_needs_no_client_so_none_has_died(folder, monkeypatch, capsys):
    monkeypatch.setattr("pylucas.monitor.document.read_statuses", lambda _: [Status("cpu-0", "cpu 0", state="running")])
    assert document(folder, capsys)["primenet"]["client"] == "stopped"


def test_a_line_that_is_appended_while_nothing_runs_is_in_the_queue(folder, capsys):
    append(folder / "worktodo.txt", f"{OTHER}\n")
    note_old_lines(folder / "worktodo.txt")
    append(folder / "worktodo.txt", f"{PRP}\n")
    assert [line["exponent"] for line in document(folder, capsys)["queues"][0]["lines"]] == [1277]


@pytest.mark.linux("a program that has no ending")
def test_join_names_a_command_that_can_be_typed(folder, tmp_path, monkeypatch, capsys):
    (tmp_path / "pylucas").touch(0o755)
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setattr("sysconfig.get_path", lambda name: str(tmp_path))
    assert (join(folder, "first"), capsys.readouterr().out.endswith(f" {tmp_path}/pylucas\n")) == (0, True)


def test_a_new_prime_that_the_client_has_kept_back_is_not_called_sent(folder, capsys):
    for name in ("results-0.txt", "results_sent-0.txt"):
        append(folder / name, result(332192831, status="P"))
    assert fates(folder) == [("by hand", None)]
    assert "then delete it" in document(folder, capsys)["trouble"][0]["text"]
