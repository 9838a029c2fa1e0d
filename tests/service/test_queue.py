"""Which lines run, and when: without a card, after an edit, beside a Cert, and in a file that is not the work file."""

import json
import re
import sys

import pytest

from pylucas.cli import main
from pylucas.disk.claims import claim
from pylucas.monitor.status import read_statuses
from pylucas.work.inbox import RECORD
from tests.service.faults import inject
from tests.service.process import append, lucas_res64, patched, prp_res64, results, wait_until, write_ini
from tests.service.test_faults import KEY, exponents, switch

SLOW = inject("slow(0.01)") + "\n"
QUICK_REMOVAL = patched("pylucas.service.claimed_work.REMOVED_SECONDS", 0.3)
LATE_CARD = f"""{inject()}
import os, pynvml, pytest, time
from tests.fake_nvml import install_cards
install_cards(pytest.MonkeyPatch())
pynvml.nvmlDeviceGetCount = lambda: 3 * os.path.exists("../card")
faults.replace("pylucas.system.has_nvidia_device", lambda: False)
faults.replace("pylucas.engine.choose.open_gpu", lambda bus: print("Opening the card.", flush=True) or time.sleep(99))
faults.replace("pylucas.service.card._LOOK_SECONDS", 0.05)
"""
"""A machine that has no card until the file `card` exists."""


@pytest.fixture
def skipped(folder, capsys):
    """Returns what `status --json` lists as skipped, by the file's name and the line."""

    def read():
        capsys.readouterr()
        assert main(["status", "--json", str(folder)]) == 0
        found = json.loads(capsys.readouterr().out)["skipped"]
        return {(re.split(r"[/\\]", each["file"])[-1], each["line"]): each["reason"] for each in found}

    return read


def test_with_no_card_a_long_line_is_kept_until_one_appears(folder, start, skipped, capsys):
    script = "import os; open('events', 'a').write(os.environ['PYLUCAS_EVENT'] + ' ')"
    write_ini(folder, Engine="auto", OnEvent=f'"{sys.executable}" -S -c "{script}"')
    (folder / "worktodo.txt").write_text("Test=57885161\nTest=1009\n")
    service = start(prelude=LATE_CARD)
    service.wait_for("Warning: .*line 1.*no NVIDIA card.*over a day.*kept")
    wait_until(lambda: exponents(folder) == [1009])
    assert "no NVIDIA card" in wait_until(skipped)["worktodo.txt", "Test=57885161"]
    main(["status", str(folder)])
    assert re.search('Not being done:\n.*line 1: "Test=57885161"\n.*no NVIDIA card', capsys.readouterr().out)
    wait_until(lambda: (folder / "events").exists() and "error" in (folder / "events").read_text())
    assert "M57885161" not in service.output and "No work is left" not in service.output
    switch(folder, "card")
    service.wait_for("Opening the card")


@pytest.mark.parametrize("bounds", [{"DefaultB1": 10**9}, {"DefaultB1": 1000, "DefaultB2": 10**12}])
def test_with_no_card_the_default_bounds_count_towards_the_day(folder, start, bounds):
    write_ini(folder, Engine="auto", **bounds)
    (folder / "worktodo.txt").write_text("Pfactor=86243\nPminus1=2251,50,60\n")
    service = start(prelude=LATE_CARD)
    service.wait_for("Warning: .*line 1.*over a day.*The line is kept")
    service.wait_for("M2251 P-1: ")
    write_ini(folder, Engine="auto", DefaultB1=20, DefaultB2=30)
    service.wait_for("M86243 P-1: ")


@pytest.mark.parametrize(("flags", "keys"), [(["-d", 0], {}), (["-d", 1], {}), ([], {"DeviceNumber": 1})])
def test_a_card_that_the_user_named_is_never_replaced_by_the_cpu(folder, start, flags, keys):
    write_ini(folder, Engine="auto", **keys)
    (folder / "worktodo.txt").write_text("Test=1009\n")
    assert "no NVIDIA card" in start(*flags, "--exit-when-idle", prelude=LATE_CARD).finish(status=1)
    assert "no NVIDIA card" in start(*flags, 1009, prelude=LATE_CARD).finish(status=1)
    assert ((folder / "worktodo.txt").read_text(), results(folder)) == ("Test=1009\n", [])


@pytest.mark.parametrize("command", ["selftest", "bench"])
def test_nor_is_it_when_the_card_is_checked(start, folder, command):
    write_ini(folder, Engine="auto")
    assert "no NVIDIA GPU" in start(command, "-d", 0, prelude=LATE_CARD).finish(status=2)


def test_a_long_test_runs_on_the_cpu_only_for_as_long_as_the_ini_asks_for_that(folder, start):
    (folder / "worktodo.txt").write_text("Test=4441\n")
    switch(folder, "slow")
    service = start("-x", 10, prelude=SLOW + LATE_CARD + patched("pylucas.service.card._MOST_CPU_SECONDS", 0))
    service.wait_for("Iteration 10 ")
    write_ini(folder, Engine="auto")
    service.wait_for("Warning: .*no NVIDIA card")
    wait_until(lambda: (folder / "c4441").exists() and read_statuses(folder)[0].state == "idle")
    write_ini(folder)
    service.wait_for("Continuing M4441")


@pytest.mark.parametrize(("kind", "judge"), [("Test", lucas_res64), ("PRP", prp_res64)])
def test_a_line_that_is_removed_stops_and_resumes_when_it_is_back(folder, start, kind, judge):
    (folder / "worktodo.txt").write_text(f"{kind}={KEY},4441\nTest=1009\n")
    slow = switch(folder, "slow")
    service = start("-x", 10, prelude=QUICK_REMOVAL + inject("slow(0.01, 4441)"))
    service.wait_for("Iteration 10 ")
    (folder / "worktodo.txt").write_text("Test=1009\n")
    service.wait_for("M4441 is no longer in .*worktodo.txt")
    service.wait_for("No work is left")
    assert exponents(folder) == [1009]
    slow.unlink()
    append(folder / "worktodo.txt", f"{kind}=4441\n")
    service.wait_for("Continuing M4441")
    service.wait_for("No work is left")
    assert results(folder)[1:] == [(4441, judge(4441), None)]


def test_a_work_file_that_is_away_or_unreadable_or_empty_for_a_moment_stops_no_test(folder, start):
    path = folder / "worktodo.txt"
    path.write_text("Test=44497\n")
    switch(folder, "slow")
    service = start("-x", 10, prelude=patched("pylucas.service.claimed_work.REMOVED_SECONDS", 1) + SLOW)
    service.wait_for("Iteration 10 ")
    path.unlink()
    service.wait_for("There is no work file")  # which takes two seconds
    path.mkdir()
    service.wait_for("Cannot read the work file")
    for _ in range(15):
        service.wait_for("Iteration")
    path.rmdir()
    path.touch()
    service.wait_for("Iteration")
    path.write_text("Test=44497\n")
    for _ in range(15):
        service.wait_for("Iteration")
    assert "no longer in" not in service.stop()


def test_a_cert_for_the_running_exponent_goes_first_once_it_has_its_start_value(folder, start):
    (folder / "worktodo.txt").write_text("PRP=4441\nTest=1009\n")
    slow = switch(folder, "slow")
    service = start("--exit-when-idle", "-x", 10, prelude=SLOW + patched("pylucas.service.sources.RETRY_SECONDS", 0.1))
    service.wait_for("Iteration 10 ")
    append(folder / "worktodo.txt", "Cert=1,2,4441,-1,20\n")
    service.wait_for("M4441.cert is missing")
    switch(folder, "start").write_bytes((3).to_bytes(556, "little"))
    (folder.parent / "start").replace(folder / "M4441.cert")
    wait_until(lambda: results(folder))
    service.wait_for("Continuing M4441")
    slow.unlink()
    assert service.finish().count("Continuing M4441") == 1
    assert results(folder) == [(4441, 0, None), (4441, prp_res64(4441), None), (1009, lucas_res64(1009), None)]


def is_claimed(folder, exponent):
    if taken := claim(folder, exponent):
        taken.file.close()
    return not taken


def test_the_next_job_is_ready_before_the_card_is_free_and_gives_way_to_a_new_first_line(folder, start):
    (folder / "worktodo.txt").write_text("Test=4441\nPRP=1009\n")
    slow = switch(folder, "slow")
    service = start("--exit-when-idle", prelude=SLOW + patched("pylucas.service.runner._PREPARE_SECONDS", 1e6))
    service.wait_for("M1009: proof power")
    (folder / "worktodo.txt").write_text("PRP=1013\nTest=4441\nPRP=1009\n")
    service.wait_for("M1013: proof power")
    wait_until(lambda: not is_claimed(folder, 1009))
    slow.unlink()
    assert re.findall(r"(?:Starting|Continuing) M(\d+)", service.finish()) == ["4441", "1013", "1009"]
    assert exponents(folder) == [4441, 1013, 1009]


@pytest.mark.parametrize(("layout", "results_file"), [("prpll", "results-0.txt"), ("prmers", "results.txt")])
def test_appending_to_worktodo_txt_works_in_every_layout(folder, start, layout, results_file):
    write_ini(folder, Layout=layout)
    service = start(prelude=SLOW)
    service.wait_for("No work is left")
    append(folder / "worktodo.txt", "Test=1009\n")
    service.wait_for("No work is left")
    service.stop()
    append(folder / "worktodo.txt", "Test=1013\n")
    start("--exit-when-idle", prelude=SLOW).finish()
    assert results(folder, results_file) == [(p, lucas_res64(p), None) for p in (1009, 1013)]


@pytest.mark.linux("symbolic links")
def test_a_worktodo_txt_that_is_a_link_to_the_layout_s_work_file_is_the_work_file(folder, start):
    write_ini(folder, Layout="prpll", Paused=1)
    (folder / "worktodo.txt").rename(folder / "worktodo-0.txt")
    (folder / "worktodo.txt").symlink_to("worktodo-0.txt")
    service = start()
    service.wait_for("Work file")
    append(folder / "worktodo.txt", "Test=1009\n# last\n")
    wait_until(lambda: [status.queue_length for status in read_statuses(folder)] == [1])
    service.stop()
    assert (folder / "worktodo.txt").read_text() == "Test=1009\n# last\n"
    assert not (folder / RECORD).exists()


def test_lines_from_before_a_takeover_are_named_and_not_started(folder, start, skipped):
    write_ini(folder, Layout="prpll")
    for number, line in ("", "Test=1009"), ("-0", "Test=10001"), ("-1", "PRP=1019"):
        (folder / f"worktodo{number}.txt").write_text(f"{line}\n")
    assert 'not started: "Test=1009"' in start("--exit-when-idle").finish()
    append(folder / "worktodo.txt", "Test=1013\n")
    start("--exit-when-idle", prelude=SLOW).finish()
    assert [exponent for exponent, *_ in results(folder, "results-0.txt")] == [1013]
    reasons = skipped()
    assert "not prime" in reasons.pop(("worktodo-0.txt", "Test=10001"))
    assert "was there before" in reasons.pop(("worktodo.txt", "Test=1009"))
    assert "another worker's" in reasons.pop(("worktodo-1.txt", "PRP=1019"))
    assert not reasons


def test_another_card_s_work_file_is_named_only_when_that_card_has_had_time_to_start(folder, start):
    (folder / "CUDALucas.ini").write_text("Engine=cpu\n[card 1]\nWorkFile=worktodo-1.txt\n")
    (folder / "worktodo.txt").write_text("Test=1009\n")
    (folder / "worktodo-1.txt").touch()
    assert "Warning" not in start("-d", 1, "--exit-when-idle").finish()
    service = start("-d", 1, prelude=patched("pylucas.service.ignored_work.OTHER_CARDS_START_SECONDS", 1))
    service.wait_for('Warning: .*not started: "Test=1009"')


def test_a_line_that_is_appended_between_init_and_the_first_start_is_new(folder, start):
    (folder / "CUDALucas.ini").unlink()
    (folder / "worktodo.txt").write_text("Test=1009\n")
    (folder / "worktodo-0.txt").touch()
    assert main(["init", str(folder)]) == 0
    append(folder / "worktodo.txt", "Test=1013\n")
    start("--exit-when-idle", "--engine", "cpu", prelude=SLOW).finish()
    assert results(folder, "results-0.txt") == [(1013, lucas_res64(1013), None)]


def test_lines_are_not_taken_from_a_client_that_would_fetch_others_in_their_place(folder, start, skipped):
    write_ini(folder, Layout="prpll")
    (folder / "worktodo-0.txt").touch()
    (folder / "prime.ini").write_text("[PrimeNet]\ncudalucas = True\n")
    service = start()
    service.wait_for("No work is left")
    append(folder / "worktodo.txt", line := f"Test={KEY},1009,60,1\n")
    service.wait_for("Warning: .*not started.*Set Layout=cudalucas")
    assert "AutoPrimeNet" in skipped()["worktodo.txt", line.strip()]
    service.stop()
    assert (folder / "worktodo.txt").read_text() == line
