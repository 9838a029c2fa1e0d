"""Work that is not squaring needs no edit to the service, to `status` or to any other kind."""

import json

import pytest

from pylucas.cli import main
from pylucas.compute.progress import Progress
from pylucas.monitor.overview import CardRow
from pylucas.monitor.status import Status, read_statuses
from pylucas.monitor.verdicts import describe
from pylucas.service.output.slowdown import workload_of
from pylucas.settings.table import Settings
from pylucas.work.kinds.table import meaning_of
from tests.service.faults import inject
from tests.service.process import Service, prp_res64, wait_until, write_ini
from tests.work import toy

P, STEPS = 4294967291, 60000
PRELUDE = (
    inject("emulated_cards()")
    + """
from tests.exact_engine import ExactEngine
from tests.work import toy
toy.in_the_table().start()
faults.replace("pylucas.compute.squaring.open_with_tuner", lambda _, ask, __: (ExactEngine(ask.exponent, 1024), None))
"""
)


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "work").mkdir()
    write_ini(folder, Engine="gpu")
    with toy.in_the_table():
        yield folder
    meaning_of.cache_clear()


def test_each_kind_has_its_own_range_of_exponents(folder):
    assert meaning_of(f"Toy={P},5").exponent == P
    assert "the limit is 2^31 - 1" in meaning_of(f"PRP={P}")
    assert "the limit is 2^32 - 1" in meaning_of("Toy=4294967311,5")
    assert "is not prime (65521 x 65521)" in meaning_of(f"Toy={65521**2},5")


def test_the_page_and_the_results_go_by_what_a_kind_says_of_itself(folder, monkeypatch):
    row = CardRow(folder, Status("a", "card 0", "running", progress=Progress(P, "Toy", 1, STEPS, "toy")), "card 0")
    prime = {"status": "P", "exponent": 1279, "worktype": "Toy"}

    def wording():
        return row.kind, row.verified_text, describe(prime).partition(",")[0], workload_of(row.status, Settings())

    assert wording() == ("Toy", "", "M1279 is a probable prime", "Toy toy 2^32 2^16")
    traits = {"long_label": "Play", "has_verified_iteration": True, "proves_primality": True, "has_steady_speed": False}
    for name, value in traits.items():
        monkeypatch.setattr(toy.ToyAssignment, name, value)
    assert wording() == ("Play", "Its first check is still to come", "M1279 is prime", None)


def test_a_toy_runs_reports_pauses_resumes_and_has_a_right_eta_beside_a_prp_test(folder, capsys):
    (slow := folder.parent / "slow").touch()
    (folder / "worktodo.txt").write_text(f"PRP=1277\nToy={P},{STEPS}\nPRP=2311\nToy=1009,{STEPS // 2}\n")
    with Service(folder, prelude=PRELUDE) as service:
        service.wait_for(f"Playing with M{P} on card 0 .* from step 0")
        service.wait_for(r"Step 200, at [\d,.]+ bricks a day")
        write_ini(folder, Engine="gpu", Paused=1)
        service.wait_for("The toy's memory is free")
        (paused,) = wait_until(lambda: [each for each in read_statuses(folder) if each.pause and each.checkpoint_time])
        service.stop()

    # The PRP line's time comes from the speed of squaring, and the toys' from their own.
    assert main(["status", "--json", str(folder)]) == 0
    first, test, second = json.loads(capsys.readouterr().out)["queues"][0]["lines"]
    done, pace = paused.progress.iteration, paused.progress.seconds_per_iteration
    assert pace >= toy.SLOW_STEP_SECONDS
    assert (first["percent"], first["eta_seconds"]) == pytest.approx((100 * done / STEPS, (STEPS - done) * pace))
    squaring_seconds = meaning_of("PRP=2311").cost / paused.speeds["squaring below 10^4"]
    assert test["eta_seconds"] - first["eta_seconds"] == pytest.approx(squaring_seconds)
    assert second["eta_seconds"] - test["eta_seconds"] == pytest.approx(STEPS // 2 * pace)
    assert (paused.progress.roundoff, paused.record()["fft_length"]) == (None, None)

    slow.unlink()
    write_ini(folder, Engine="gpu")
    with Service(folder, "--exit-when-idle", prelude=PRELUDE) as service:
        service.wait_for(f"Playing with M{P} .* from step {done}")
        service.finish()
    _, first, test, second = map(json.loads, (folder / "results.txt").read_text().splitlines())
    assert (first["sum"], second["sum"]) == (P * sum(range(STEPS + 1)), 1009 * sum(range(STEPS // 2 + 1)))
    assert "fft-length" not in first and int(test["res64"], 16) == prp_res64(2311)
    assert ((folder / "worktodo.txt").read_text(), list(folder.glob("*.toy*")), service.warnings) == ("", [], [])
