"""`ProofFolder` may change at any time, and no residue is lost."""

import errno
import os
import shutil
import threading
from pathlib import Path
from unittest import mock

import pytest

from pylucas import system
from pylucas.saves import relocation
from pylucas.settings.table import Settings
from pylucas.work.kinds.table import parse_line
from tests.disk.faults import KINDS, call_numbers, strikes
from tests.files import finish, names
from tests.primality.fakes import Heard, drive
from tests.primality.plain_proof import plain_middles
from tests.service.process import wait_until
from tests.support import SAMPLES, insist

P = 2207
RESIDUES = f"M{P}.residues"
MIDDLES = plain_middles(P, 3)
pytestmark = pytest.mark.usefixtures("no_syncing")


def open_job(folder, proof_folder, heard=None):
    settings = Settings(proof_power=3, proof_folder=Path(proof_folder))
    return parse_line(f"PRP=1,2,{P},-1").open(folder, settings, (Heard() if heard is None else heard).notices)


def save_at(job, iteration):
    drive(job.computation, until=iteration, budget=1000)
    job.store.save(job.computation.snapshot())
    return job


def change(job, proof_folder):
    job.before_batch(Settings(proof_power=3, proof_folder=Path(proof_folder)), None)


def places(folder):
    """Unlike `rglob`, `os.walk` passes over a folder that is deleted just then."""
    holders = [Path(place) for place, _, files in os.walk(folder) if any(map(str.isdigit, files))]
    return {str(place.parent.relative_to(folder)) for place in holders if place.name == RESIDUES}


@pytest.fixture(params=["one disk", "two disks"])
def disks(request):
    replace = system.replace

    def within_a_folder(source, target):
        if source.parent != target.parent and target.parent.name == RESIDUES and request.param == "two disks":
            raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
        replace(source, target)

    with mock.patch.object(system, "replace", within_a_folder):
        yield


@pytest.mark.parametrize("is_live", [True, False])
@pytest.mark.parametrize("route", [". big/proofs .", "a b a", "a . b"])
def test_the_residues_follow_the_setting_and_finishing_leaves_none(tmp_path, disks, route, is_live):
    job = None
    for proof_folder, iteration in zip(route.split(), (700, 1400, 2000), strict=True):
        if job and is_live:
            change(job, proof_folder)
        else:
            job = open_job(tmp_path, proof_folder)
        save_at(job, iteration)
        wait_until(lambda wanted=proof_folder: set(map(Path, places(tmp_path))) == {Path(wanted)}, seconds=30)
    outcome = drive(job.computation, budget=1000)
    finish(tmp_path, job.store, outcome)
    assert outcome.proof.middles == MIDDLES
    assert [name for name in names(tmp_path) if f"M{P}" in name] == []


@pytest.mark.windows
def test_an_emptied_folder_goes_though_another_program_is_listing_it_just_then(tmp_path):
    def rmdir_while_listed(path):
        if not listings:
            listings.append(os.scandir(path))
            threading.Timer(0.02, listings[0].close).start()
        rmdir(path)

    rmdir, listings = Path.rmdir, []
    save_at(open_job(tmp_path, "a"), 700)
    with mock.patch.object(Path, "rmdir", rmdir_while_listed):
        save_at(open_job(tmp_path, "b"), 700)
        wait_until(lambda: listings and not (tmp_path / "a" / RESIDUES).exists(), seconds=20)


def test_residues_that_have_not_been_moved_yet_are_found_after_any_number_of_changes(tmp_path):
    with mock.patch.object(relocation.ResidueMover, "catch_up"):
        for proof_folder, iteration in zip("abc", (700, 1400, 2000), strict=True):
            save_at(open_job(tmp_path, proof_folder), iteration)
    assert places(tmp_path) == {"a", "b", "c"}
    assert drive(open_job(tmp_path, ".").computation).proof.middles == MIDDLES


@pytest.mark.parametrize("kind", KINDS)
def test_a_fault_at_any_call_of_a_move_loses_no_residue(tmp_path, disks, kind):
    for index in call_numbers(kind):
        (folder := tmp_path / str(index)).mkdir()
        save_at(open_job(folder, "a"), 600)
        if not strikes(index, kind, lambda folder=folder: open_job(folder, "b").store.residues.mover.catch_up()):
            break
        assert open_job(folder, "c").store.residues.kept() == [276, 552]
    assert index >= 8


@pytest.mark.parametrize("first", [".", "a"])
def test_another_name_for_the_same_folder_costs_nothing(tmp_path, first):
    save_at(open_job(tmp_path, first), 1400)
    save_at(open_job(tmp_path, tmp_path / first), 1500)
    assert drive(save_at(open_job(tmp_path, first), 1600).computation).proof.middles == MIDDLES


def test_a_folder_that_cannot_be_made_is_named_once_and_the_residues_stay(tmp_path):
    heard = Heard()
    (tmp_path / "file").touch()
    job = save_at(save_at(open_job(tmp_path, "file/proofs", heard), 700), 1400)
    assert (len(heard.saying("Cannot use ProofFolder=")), places(tmp_path)) == (1, {"."})
    (tmp_path / "file").unlink()
    assert drive(save_at(job, 2000).computation).proof.middles == MIDDLES
    assert (tmp_path / "file/proofs" / RESIDUES).is_dir()


@pytest.mark.parametrize(("comes_back", "middles"), [(True, MIDDLES), (False, MIDDLES[:1])])
def test_an_earlier_folder_that_is_absent_at_the_start_may_come_back(tmp_path, comes_back, middles):
    heard = Heard()
    save_at(open_job(tmp_path, "stick"), 700)
    (tmp_path / "stick").rename(tmp_path / "away")
    job = save_at(open_job(tmp_path, ".", heard), 2000)
    if comes_back:
        (tmp_path / "away").rename(tmp_path / "stick")
    assert (drive(job.computation).proof.middles, len(heard.saying("Unless they are back"))) == (middles, 1)


def test_residues_that_were_moved_by_hand_are_found_without_a_word(tmp_path):
    heard = Heard()
    save_at(open_job(tmp_path, "a"), 1400)
    (tmp_path / "a").rename(tmp_path / "b")
    assert drive(open_job(tmp_path, "b", heard).computation).proof.middles == MIDDLES
    assert not heard.saying("missing")


def test_a_proof_folder_that_vanishes_is_not_written_to_and_the_proof_waits_for_it(tmp_path):
    job = save_at(open_job(tmp_path, "mount"), 700)
    (tmp_path / "mount").rename(tmp_path / "away")
    (tmp_path / "mount").mkdir()
    with pytest.raises(FileNotFoundError):
        save_at(job, P)
    while not job.computation.waiting:
        job.computation.advance(P, 100, Settings())
    assert names(tmp_path / "mount") == []
    insist((tmp_path / "mount").rename, tmp_path / "empty")  # Windows keeps a deleted name while a thread looks at it
    (tmp_path / "away").rename(tmp_path / "mount")
    assert drive(job.computation).proof.middles == MIDDLES


def test_the_sample_of_the_record_leads_to_the_residues(tmp_path):
    shutil.copy(SAMPLES / "prp-v1", tmp_path / f"M{P}.prp")
    shutil.copy(SAMPLES / "proof-folders-v1", tmp_path / f"M{P}.proof-folders")
    (tmp_path / "big" / RESIDUES).mkdir(parents=True)
    shutil.copy(SAMPLES / "proof-residue-v1", tmp_path / "big" / RESIDUES / "1104")
    assert drive(open_job(tmp_path, ".").computation).proof.middles == MIDDLES[:1]


def run_to_the_end(folder, proof_folder):
    """Go on from the checkpoint, and return the proof's middles."""
    job = open_job(folder, proof_folder)
    outcome = drive(job.computation, budget=1000)
    finish(folder, job.store, outcome)
    return outcome.proof.middles


@pytest.mark.parametrize("order", ["ab", "ba"])
@pytest.mark.parametrize("how", ["new", "copied", "new where the other was", "in mid-test", "the other's own"])
def test_two_folders_with_one_proof_folder_keep_their_own_residues(tmp_path, how, order):
    a, b = tmp_path / "a", tmp_path / "b"
    shared = a if how == "the other's own" else tmp_path / "shared"
    (first := b if how == "new where the other was" else a).mkdir()
    save_at(open_job(first, "." if shared == a else shared), 1400)
    first.rename(a)
    shutil.copytree(a, b) if how == "copied" else b.mkdir()
    if how == "in mid-test":
        save_at(open_job(b, "."), 700)
    save_at(open_job(b, shared), 1500).store.residues.mover.join()
    for name in order:
        assert run_to_the_end(tmp_path / name, "." if tmp_path / name == shared else shared) == MIDDLES
    assert len(places(tmp_path)) <= (how == "new where the other was")  # in doubt, residues are copied and left


def test_a_renamed_folder_keeps_its_residues_and_deletes_them_at_the_end(tmp_path):
    (tmp_path / "a").mkdir()
    save_at(open_job(tmp_path / "a", tmp_path / "shared"), 1400)
    assert run_to_the_end((tmp_path / "a").rename(tmp_path / "b"), tmp_path / "shared") == MIDDLES
    assert names(tmp_path / "shared") == []


def test_the_sample_of_an_owner_keeps_another_test_out(tmp_path):
    save_at(open_job(tmp_path, "."), 700)
    (tmp_path / "big" / RESIDUES).mkdir(parents=True)
    shutil.copy(SAMPLES / "proof-owner-v1", tmp_path / "big" / RESIDUES / "owner")
    assert run_to_the_end(tmp_path, "big") == MIDDLES
    assert names(tmp_path / "big") == [RESIDUES, f"{RESIDUES}/owner", "pylucas-2"]
