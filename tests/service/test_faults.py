"""What goes wrong around a test: the card, the disk, others' locks, other instances, and edits to its line."""

import re
import shutil
import subprocess
import sys
from contextlib import closing, suppress

import psutil
import pytest

from pylucas.base.notices import Notices
from pylucas.disk.claims import claim
from pylucas.monitor.status import read_statuses
from pylucas.saves import cudalucas_format
from pylucas.service.folder import Folder
from tests.service.faults import inject
from tests.service.process import (
    Service,
    append,
    is_running,
    lucas_res64,
    patched,
    prp_res64,
    results,
    wait_until,
    write_ini,
)

KEY = "0123456789ABCDEF" * 2
LOST_MOUNT = patched("pylucas.service.folder._current_directory", "lambda: None")
"""Makes a renamed folder look like one that was unmounted."""
KINDS = pytest.mark.parametrize(("line", "judge"), [("Test=4441", lucas_res64), ("PRP=1,2,4441,-1", prp_res64)])


def switch(folder, name, text=""):
    (folder.parent / "switch.new").write_text(text)
    return (folder.parent / "switch.new").replace(folder.parent / name)


def exponents(folder):
    return [exponent for exponent, *_ in results(folder)]


def test_a_cuda_error_ends_with_status_1_and_the_last_good_checkpoint(folder, start):
    switch(folder, "slow")
    service = start(4441, "-c", 20, prelude=inject("slow()", "cuda_error()"))
    wait_until((folder / "c4441").exists)
    switch(folder, "broken")
    assert "illegal memory access" in service.finish(status=1)
    assert cudalucas_format.read(folder / "c4441", 4441).current.iteration % 20 == 0
    start(4441).finish()
    assert results(folder) == [(4441, lucas_res64(4441), None)]


def test_round_off_that_repeats_takes_a_longer_length_for_good(folder, start):
    switch(folder, "noisy")
    first = start(19937, "--stop-at", 100, prelude=inject("bad_roundoff(2048)"))
    assert f"0x{lucas_res64(19937, 100):016x}, 2K" in first.finish()
    assert "with fft length 2K" in start(19937, "--stop-at", 200).finish()


def test_a_stretch_that_keeps_failing_blames_the_hardware(folder, start):
    (folder / "worktodo.txt").write_text("Test=19937\n")
    start("--stop-at", 100).finish()
    switch(folder, "noisy")
    assert "hardware is suspect" in start(prelude=inject("bad_roundoff(10**9)")).finish(status=1)
    assert cudalucas_format.read(folder / "c19937", 19937).current.iteration == 100
    assert (folder / "worktodo.txt").read_text() == "Test=19937\n"


@pytest.mark.parametrize("verdicts", [[], [False]], ids=["passing", "failing"])
def test_the_next_tests_run_during_a_final_check_and_results_keep_their_order(folder, start, verdicts):
    (folder / "worktodo.txt").write_text("Test=1009\nTest=1013\nTest=44497\n")
    service = start(prelude=inject(f"slow_final_check(1009, {verdicts})", "slow()"))
    service.wait_for("Starting M44497")
    switch(folder, "slow")
    assert results(folder) == []
    switch(folder, "checked")
    wait_until(lambda: len(results(folder)) == 2)
    assert results(folder) == [(p, lucas_res64(p), None) for p in (1009, 1013)]
    assert len(service.warnings) == len(verdicts)
    service.stop()


def test_a_kill_during_a_final_check_repeats_no_iteration(folder, start):
    (folder / "worktodo.txt").write_text("Test=1009\nTest=1013\n")
    service = start(prelude=inject("slow_final_check(1009)"))
    wait_until(lambda: (folder / "c1009").exists() and (folder / "c1013").exists())
    service.kill()
    assert "Starting" not in start("--exit-when-idle").finish()
    assert results(folder) == [(p, lucas_res64(p), None) for p in (1009, 1013)]


@pytest.mark.parametrize("end", [Service.stop, Service.kill])
def test_the_jacobi_process_never_outlives_the_service(folder, start, end):
    def frozen_child():
        """It loads gmpy2 only after `end_with_parent`. Frozen any sooner, it could never make that call."""
        for child in psutil.Process(service.pid).children():
            with suppress(psutil.Error, OSError):
                if "child.py" in " ".join(child.cmdline()) and any("gmpy2" in m.path for m in child.memory_maps()):
                    child.suspend()
                    return child
        return None

    write_ini(folder, JacobiMinutes=0.0001)
    service = start(756839)
    child = wait_until(frozen_child)
    end(service)
    wait_until(lambda: not is_running(child))


@KINDS
@pytest.mark.parametrize("fault", ["ENOSPC", "EROFS", "EIO"])
def test_a_failing_disk_warns_once_and_loses_nothing(folder, start, fault, line, judge):
    (folder / "worktodo.txt").write_text(f"{line}\nTest=1009\n")
    slow = switch(folder, "slow")
    service = start("--exit-when-idle", "-c", 100, "-x", 4400, prelude=inject("slow(0.01)", "disk_fault()"))
    service.wait_for("Starting M4441")
    faulty = switch(folder, "fault", fault)
    slow.unlink()
    service.wait_for("Iteration 4400 ")
    wait_until(lambda: service.warnings)
    assert results(folder) == []
    faulty.unlink()
    service.finish()
    assert results(folder) == [(4441, judge(4441), None), (1009, lucas_res64(1009), None)]
    assert (folder / "worktodo.txt").read_text() == ""
    assert sum("keeps trying" in warning for warning in service.warnings) == 1, service.output


def test_a_disk_that_hangs_does_not_stop_the_test(folder, start):
    slow = switch(folder, "slow")
    service = start(4441, "-c", 100, prelude=inject("slow(0.01)", "disk_fault()"))
    service.wait_for("Starting")
    hung = switch(folder, "fault", "hang")
    slow.unlink()
    service.wait_for(r"M\( 4441 \)C")
    hung.unlink()
    service.finish()
    assert results(folder) == [(4441, lucas_res64(4441), None)]
    assert not list(folder.glob("[ct]4441*"))


def test_a_stop_that_cannot_save_says_so(folder, start):
    switch(folder, "slow")
    service = start(44497, "-x", 10, prelude=inject("slow()", "disk_fault()"))
    service.wait_for("Iteration")
    switch(folder, "fault", "ENOSPC")
    assert "Stopped before the disk took the checkpoint of M44497" in service.stop(status=1)


@KINDS
@pytest.mark.parametrize("obstacle", ["a full disk", "a lock"])
def test_a_result_that_cannot_be_written_at_a_stop_is_printed_whole(folder, start, line, judge, obstacle):
    (folder / "worktodo.txt").write_text(line.replace("=", f"={KEY},") + "\n")
    (folder / "results.txt.lck").touch()
    slow = switch(folder, "slow")
    service = start(prelude=inject("slow(0.01)", "disk_fault()"))
    service.wait_for("Starting M4441")
    if obstacle == "a full disk":
        switch(folder, "fault", "ENOSPC")
    slow.unlink()
    service.wait_for(f"0x{judge(4441):016x}")
    printed = re.search("This result .*\n(.*)", service.stop(status=int(obstacle == "a full disk")))
    assert results(folder) == []
    (folder / "copied.txt").write_text(printed[1] + "\n")
    assert results(folder, "copied.txt") == [(4441, judge(4441), KEY)]


def test_a_save_folder_that_cannot_be_made_costs_only_the_copies(folder, start):
    service = start(1279, "-c", 500, "-s", "worktodo.txt/copies")
    service.finish()
    assert (results(folder), len(service.warnings)) == ([(1279, 0, None)], 1)
    assert (folder / "c1279.prime").exists()


@KINDS
@pytest.mark.parametrize("leaves_mount_point", [False, True])
@pytest.mark.linux("the renaming of a folder that is in use")
def test_a_folder_that_vanishes_and_returns(folder, start, line, judge, leaves_mount_point):
    """It returns as a copy, so that the service's current directory and open files are stale, as after a remount."""
    write_ini(folder, MetricsFile="pylucas.prom")
    (folder / "worktodo.txt").write_text(f"{line}\nTest=1009\n")
    slow = switch(folder, "slow")
    service = start("-c", 10, "-x", 4400, prelude=LOST_MOUNT + inject("slow(0.01)"))
    wait_until(lambda: list(folder.glob("[cM]4441*")))
    away = folder.rename(folder.parent / "away")
    if leaves_mount_point:
        folder.mkdir()
    service.wait_for("Warning: .*has vanished")
    slow.unlink()
    wait_until(lambda: "Iteration 4400 " in service.output)
    for stray in list(folder.glob("*")):  # a write that was under way may land here, and a returning mount hides it
        assert stray.name.startswith(("pylucas.prom", ".pylucas.prom.", ".pylucas-status-")), stray
        stray.unlink()
    shutil.copytree(away, folder.parent / "back").replace(folder)
    shutil.rmtree(away)
    service.wait_for("No work is left")
    assert results(folder) == [(4441, judge(4441), None), (1009, lucas_res64(1009), None)]
    wait_until(lambda: any(status.running for status in read_statuses(folder)))  # its claim is renewed at a retry
    assert "already running" in start().finish(status=2)
    assert sum("has vanished" in warning for warning in service.warnings) == 1


@KINDS
@pytest.mark.linux("the renaming of a folder that is in use")
def test_a_folder_that_is_renamed_in_mid_test_is_followed(folder, start, line, judge):
    (folder / "worktodo.txt").write_text(f"{line}\n")
    write_ini(folder, **(full_paths := {"ProofFolder": folder / "residues", "ResultsFile": folder / "results.txt"}))
    slow = switch(folder, "slow")
    service = start("-c", 10, prelude=inject("slow(0.01)"))
    wait_until(lambda: list(folder.glob("[cM]4441*")))
    renamed = folder.rename(folder.parent / "renamed")
    folder.mkdir()
    (folder / "notes.txt").touch()
    service.wait_for("is now .*renamed")
    write_ini(renamed, ReportIterations=4000, **full_paths)
    service.wait_for("Reloaded")
    append(renamed / "worktodo.txt", "Test=1009\n")
    slow.unlink()
    service.wait_for("No work is left in .*renamed")
    service.stop()
    assert results(renamed) == [(4441, judge(4441), None), (1009, lucas_res64(1009), None)]
    assert (renamed / "worktodo.txt").read_text() == "" and not list(renamed.glob("[ctM]4441*"))
    assert ([path.name for path in folder.iterdir()], service.warnings) == (["notes.txt"], [])


@pytest.mark.linux("renaming a folder that is in use")
def test_claims_stay_with_a_folder_whose_renaming_has_not_been_noticed_yet(folder, monkeypatch):
    monkeypatch.chdir(folder)
    with closing(Folder(Notices())) as ours:
        assert ours.claim(1009)
        renamed = folder.rename(folder.parent / "renamed")
        folder.mkdir()
        ours.renew_claims()
        assert ours.claim(1013)
        assert (list(folder.iterdir()), claim(renamed, 1009), claim(renamed, 1013)) == ([], None, None)


@pytest.mark.linux("the renaming of a folder that is in use")
def test_the_progress_of_a_waiting_test_is_remembered_when_the_folder_is_renamed(folder, start):
    def begin(exponent):
        (folder / "worktodo.txt").write_text(f"Test={exponent}\n")
        service = start("-c", 10, prelude=inject("slow(0.01)"))
        wait_until(lambda: (folder / f"c{exponent}").exists() and f"c{exponent}" in read_statuses(folder)[0].begun)
        return service

    switch(folder, "slow")
    begin(4441).stop()
    service = begin(4447)
    renamed = folder.rename(folder.parent / "renamed")
    service.wait_for("is now .*renamed")
    service.stop()
    assert list(read_statuses(renamed)[0].begun) == ["c4441", "c4447"]


@pytest.mark.parametrize("name", ["worktodo.txt.lck", "results.txt.lck"])
def test_another_s_lock_stops_neither_the_tests_nor_a_signal(folder, start, name):
    (folder / "worktodo.txt").write_text("Test=1009\nPRP=1,2,1013,-1\nTest=1019\n")
    (folder / name).touch()
    service = start(prelude=patched("pylucas.service.retry.LINGERING_SECONDS", 0.5))
    service.wait_for(r"M\( 1019 \)C")
    wait_until(lambda: service.warnings)
    service.stop()
    assert [name in warning for warning in service.warnings] == [True]
    (folder / name).unlink()
    assert "Starting" not in start("--exit-when-idle").finish()
    assert exponents(folder) == [1009, 1013, 1019]
    assert (folder / "worktodo.txt").read_text() == ""


@pytest.mark.parametrize(
    ("edited", "key", "after"),
    [
        (f"Test=1009\n# moved\nTest={KEY},4441,70,1\n", KEY, [1009]),
        ("# moved\n", None, []),
    ],
    ids=["moved and given a key", "deleted"],
)
def test_a_line_that_is_edited_in_mid_test_still_gets_its_result(folder, start, edited, key, after):
    (folder / "worktodo.txt").write_text("Test=4441\nTest=1013\n")
    slow = switch(folder, "slow")
    service = start("--exit-when-idle", prelude=inject("slow(0.01)"))
    service.wait_for("Starting M4441")
    (folder / "worktodo.txt").write_text(edited)
    slow.unlink()
    service.finish()
    assert results(folder) == [(4441, lucas_res64(4441), key), *((p, lucas_res64(p), None) for p in after)]
    assert (folder / "worktodo.txt").read_text() == "# moved\n"


def test_instances_take_different_lines_and_inherit_a_dead_one_s(folder, start):
    (folder / "worktodo.txt").write_text("Test=4441\nTest=1009\n")
    switch(folder, "slow")
    first = start("-c", 10, prelude=inject("slow(0.05)"))
    wait_until((folder / "c4441").exists)
    assert "already running on cpu 0" in start().finish(status=2)
    assert "already testing M4441" in start(4441, "-d", 2).finish(status=1)
    second = start("-d", 1)
    second.wait_for(r"^\[cpu 1\] No work is left")
    assert exponents(folder) == [1009]
    assert second.output.count("Another instance has M4441") == 1
    first.kill()
    second.wait_for("Continuing M4441")
    second.wait_for("No work is left")
    assert results(folder)[1:] == [(4441, lucas_res64(4441), None)]


def test_a_folder_that_cannot_be_written_is_refused(folder, start):
    service = start(prelude=patched("os.access", "lambda path, mode: False"))  # root may write anywhere
    assert service.finish(status=2).splitlines() == [
        service.wait_for(f".*Cannot write in {re.escape(str(folder))}.*")[0]
    ]


def test_output_that_nobody_reads_does_not_stop_the_test(folder):
    append(folder / "worktodo.txt", "Test=2213\n")
    command = [sys.executable, "-m", "pylucas", "-x", "1", "--exit-when-idle"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
        assert process.wait(90) == 0
    assert results(folder) == [(2213, lucas_res64(2213), None)]


def test_a_thread_that_dies_ends_the_run_with_a_message_and_a_checkpoint(folder, start):
    switch(folder, "slow")
    service = start(44497, "-x", 10, prelude=inject("slow()", "broken_status()"))
    service.wait_for("Iteration 10 ")
    switch(folder, "broken")
    assert "Error: The Publisher thread of pylucas has failed: ZeroDivisionError" in service.finish(status=1)
    assert cudalucas_format.read(folder / "c44497", 44497).iteration >= 10


def test_a_jacobi_process_that_keeps_failing_ends_the_run_with_a_checkpoint(folder, start):
    start(110503, "--stop-at", 5).finish()
    service = start(110503, "-x", 10, prelude=inject("failing_jacobi_process()"))
    service.wait_for("Iteration 20 ")
    switch(folder, "broken")
    assert "Jacobi check of M110503 failed 3 times" in service.finish(status=1)
    assert cudalucas_format.read(folder / "c110503", 110503).iteration >= 20


def test_a_job_that_is_given_up_keeps_its_claim_until_its_checkpoint_is_written(folder, start):
    write_ini(folder, ProofPower=0)
    (folder / "worktodo.txt").write_text("PRP=1,2,1013,-1\n")
    slow = switch(folder, "slow")
    service = start("-c", 100, prelude=inject("slow(0.05)", "disk_fault()", "no_room_for_a_check()"))
    service.wait_for("Starting")
    full = switch(folder, "fault", "ENOSPC")
    slow.unlink()
    service.wait_for("does not fit")
    assert claim(folder, 1013) is None
    full.unlink()
    wait_until(lambda: claim(folder, 1013)).file.close()
    assert (folder / "M1013.prp").exists()


def test_a_card_that_no_restart_would_mend_ends_the_service_with_status_2(folder, start):
    (folder / "worktodo.txt").write_text("Test=1009,1K\nTest=1013\n")
    service = start("-d", 7, prelude=inject("small_cards()"))
    assert service.finish(status=2).count("CuPy is not installed") == 1
    assert (folder / "worktodo.txt").read_text() == "Test=1009,1K\nTest=1013\n"
