"""With no setting changed, a prime leaves what its verifiers ask for."""

import pytest

from pylucas.saves.interim import InterimResidues, read_interim
from tests.files import KEY
from tests.service.faults import inject
from tests.service.process import append, lucas_res64, patched, prp_res64, write_ini
from tests.support import SAMPLES

EXACT = inject("exact_engine()")
NONE_KNOWN = patched("pylucas.monitor.verdicts.KNOWN_PRIMES", "()")


@pytest.mark.parametrize(
    ("layout", "line", "kind", "judge", "backup", "mailed", "log"),
    [
        ("cudalucas", "Test={},11213", "ll", lucas_res64, "t11213", "c11213", None),
        ("prpll", "PRP={},11213", "prp", prp_res64, "M11213.prp.old", "11213/11213-*.prp", "gpuowl-0.log"),
        ("prmers", "Test={},11213", "ll", lucas_res64, "t11213", "m_11213.ckpt", "prmers.log"),
    ],
    ids=["cudalucas", "prpll", "prmers"],
)
def test_residues_and_saves_are_kept_also_where_the_client_s_mail_looks(
    folder, start, layout, line, kind, judge, backup, mailed, log
):
    write_ini(folder, Layout=layout)
    (folder / "prime.ini").touch()
    append(folder / ("worktodo-0.txt" if layout == "prpll" else "worktodo.txt"), f"{line.format(KEY)}\n")
    start("--stop-at", 11000, prelude=EXACT).finish()
    start("--exit-when-idle", prelude=NONE_KNOWN + EXACT).finish()
    residue = f"{judge(11213, 10000):016x}\n"
    assert (folder / f"M11213.{kind}-interim.prime").read_text() == f"pylucas-interim 1\n10000 {residue}"
    assert [path.read_bytes() for path in folder.glob(mailed)] == [(folder / f"{backup}.prime").read_bytes()]
    assert log is None or f"M11213 iteration 10000 res64 {residue}" in (folder / log).read_text()


def test_a_stretch_that_is_done_again_replaces_its_residues(tmp_path):
    for notes in [(100_000, 1), (150_000, 9), (200_000, 2)], [(200_000, 3), (300_000, 4)]:
        interim = InterimResidues(tmp_path / "file", 136279841)
        for note in notes:
            interim.note(*note, since_last=50_000)
        interim.write()
    assert read_interim(tmp_path / "file") == {100_000: 1, 200_000: 3, 300_000: 4}


def test_residues_are_kept_whatever_the_interval_of_the_reports(folder, start):
    start(21701, "-x", 7000, prelude=EXACT).finish()
    assert read_interim(folder / "M21701.ll-interim.prime") == {k: lucas_res64(21701, k) for k in (14000, 21000)}


def test_the_sample_opens():
    assert read_interim(SAMPLES / "interim-v1") == {10_000: lucas_res64(11213, 10_000)}


def test_a_lucas_lehmer_test_of_a_probable_prime_takes_its_mailed_save_for_no_checkpoint(folder, start):
    write_ini(folder, ProofPower=0)
    (folder / "prime.ini").touch()
    append(folder / "worktodo.txt", f"PRP={KEY},2203\n")
    start("--exit-when-idle", prelude=NONE_KNOWN + EXACT).finish()
    mailed = (folder / "c2203").read_bytes()
    said = start(2203, prelude=EXACT).finish()
    assert ("M( 2203 )P" in said, "Warning" in said, list(folder.glob("*damaged*"))) == (True, False, [])
    assert mailed in [path.read_bytes() for path in folder.glob("M2203.prp*.prime")]
