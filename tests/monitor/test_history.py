import shutil
import time
from dataclasses import replace

import pytest

from pylucas.compute.progress import Progress
from pylucas.monitor.history import files
from pylucas.monitor.history.files import FINISHES, HISTORY_FOLDER, MARKS, SAMPLES, read_finishes, tidy
from pylucas.monitor.history.records import Card, Finish, Mark, Sample, result_id
from pylucas.monitor.history.samples import DAY, HOUR, coarsen, join
from pylucas.monitor.status import Pause, Status
from pylucas.service.output.recorder import Recorder
from pylucas.service.output.slowdown import Slowdown, workload_of
from pylucas.settings.table import Settings
from pylucas.work.results import fields_of, with_key
from tests import support
from tests.service.process import Service, lucas_res64, patched, results, wait_until, write_ini

NOW = 1_800_000_000
TEST = Progress(57885161, "PRP", 5, 57885161, "fused", 3 << 20, 0.001, 0.25, iteration_cost=2.0)
BUSY = Status("GPU/1", "card 1", "running", "box", card="RTX", progress=TEST, power_watts=200, temperature_celsius=60)
WORKLOAD = workload_of(BUSY, Settings())
BUSY = replace(BUSY, workload=WORKLOAD)


def steady(start, seconds, step, pace=0.001):
    moments = range(start, start + seconds, step)
    return [Sample(moment, step, step, 0, "squaring", pace, 2 / pace, WORKLOAD, 60, 200, 0.25, 1) for moment in moments]


def record(folder, statuses):
    recorder = Recorder(folder, lambda: None)
    for second, status in enumerate(statuses):
        recorder.record(replace(status, updated=NOW + second), lambda name: None)


def test_a_sample_has_the_means_of_its_ten_seconds_and_a_pause_is_marked(tmp_path):
    hot = replace(BUSY, temperature_celsius=80, checks_passed=2, progress=replace(TEST, roundoff=0.3))
    paused = replace(hot, state="paused", pause=Pause("program", "while \udcff runs"))
    record(tmp_path, [BUSY] * 5 + [hot] * 5 + [paused] * 4 + [paused.ended("stopped")])
    assert SAMPLES.read(tmp_path, "GPU/1") == [
        Sample(NOW, 10, 10, 0, "squaring", 0.001, 2000, WORKLOAD, 70, 200, 0.3, 2),
        Sample(NOW + 10, 4, 0, 4, celsius=80, watts=200),
    ]
    assert MARKS.read(tmp_path, "GPU/1") == [Mark(NOW + 10, "pause", "Paused while \\xff runs.")]
    assert files.read_card(tmp_path, "GPU/1") == Card("card 1", "RTX", "box")


def test_a_joined_pace_is_the_time_over_the_iterations_done():
    assert join([*steady(NOW, 1, 1, pace=1), *steady(NOW + 1, 9, 9, pace=0.001)]).pace == round(10 / 9001, 7)


def test_speeds_in_different_units_are_never_averaged():
    joined = join([*steady(NOW, 10, 10), Sample(NOW + 10, 20, 20, unit="GHz-days", pace=5, speed=7, workload="TF")])
    assert (joined.unit, joined.pace, joined.speed, joined.workload, joined.busy) == ("GHz-days", 5, 7, None, 30)


def test_old_samples_are_joined_and_a_year_of_them_loses_no_time_and_no_check():
    samples = steady(NOW - 400 * DAY, 390 * DAY, 3 * HOUR) + steady(NOW - 10 * DAY, 10 * DAY - 2 * HOUR, 300)
    samples += steady(NOW - 2 * HOUR, 2 * HOUR, 10)
    fewer = coarsen(samples, NOW)
    assert (sum(each.seconds for each in fewer), sum(each.checks for each in fewer)) == (400 * DAY, len(samples))
    assert fewer[-360:] == samples[-360:] and len(fewer) < 2700


def test_the_folder_stays_within_its_limit_by_dropping_the_oldest_of_the_largest_file(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MOST_BYTES", 60_000)
    SAMPLES.append(tmp_path, "gone", steady(NOW - 30 * DAY, HOUR, 10))
    FINISHES.append(tmp_path, "ours", [Finish(NOW + n, f"{n} TF", 1) for n in range(3000)])
    tidy(tmp_path, "ours", NOW)
    assert 25_000 < sum(path.stat().st_size for path in (tmp_path / HISTORY_FOLDER).iterdir()) <= 60_000
    assert [each.seconds for each in SAMPLES.read(tmp_path, "gone")] == [HOUR]
    assert FINISHES.read(tmp_path, "ours")[-1].result == "2999 TF"


@pytest.mark.parametrize(
    "damage", [b'\n{"time":18', b"\n" + bytes(99), b"\n\xff", b'\n{"time":1e99}', b"\n" + b"[" * 9999]
)
def test_damage_costs_only_its_own_line(tmp_path, damage):
    first, second = steady(NOW, 20, 10)
    SAMPLES.append(tmp_path, "a", [first])
    with SAMPLES.path(tmp_path, "a").open("ab") as file:
        file.write(damage)
    SAMPLES.append(tmp_path, "a", [second])
    assert SAMPLES.read(tmp_path, "a") == [first, second]


def test_version_1_still_opens(tmp_path):
    shutil.copytree(support.SAMPLES / "history-1", tmp_path / HISTORY_FOLDER)
    card = Card("card 1", "RTX", "box")
    assert read_finishes(tmp_path) == {"9973 LL 12": (card, Finish(NOW, "9973 LL 12", 7.5, 1500))}
    assert SAMPLES.read(tmp_path, "GPU-1") == [*steady(NOW, 10, 10), Sample(NOW + 10, 4, paused=4)]
    assert [mark.kind for mark in MARKS.read(tmp_path, "GPU-1")] == ["pause", "error"]


def test_each_result_of_a_run_has_its_date_card_and_time_whatever_key_it_gets(tmp_path):
    write_ini(tmp_path)
    (tmp_path / "worktodo.txt").write_text("Test=1283\nPRP=2309\n")
    with Service(tmp_path, "--exit-when-idle") as service:
        assert "M2309: Gerbicz check passed at iteration 2304, " in service.finish()
    found = read_finishes(tmp_path)
    for line in (tmp_path / "results.txt").read_text().splitlines():
        card, finish = found.pop(result_id(fields_of(with_key(line, "A" * 32))))
        assert card.name == "cpu 0" and 0 < finish.seconds < 90 and abs(finish.time - time.time()) < 300
    assert not found


def test_a_history_that_cannot_be_written_touches_no_test(tmp_path):
    write_ini(tmp_path)
    (tmp_path / HISTORY_FOLDER).write_text("in the way")
    with Service(tmp_path, 1283) as service:
        assert "Warning" not in service.finish()
    assert (results(tmp_path), read_finishes(tmp_path)) == ([(1283, lucas_res64(1283), None)], {})


@pytest.mark.parametrize(
    ("pace", "changes", "share"),
    [(0.00126, {}, 0.206), (0.00124, {}, None), (0.002, {"length": 4 << 20}, None), (0.002, {"label": "P-1"}, None)],
)
def test_a_card_is_slow_after_an_hour_at_a_fifth_below_its_record_for_the_same_work(tmp_path, pace, changes, share):
    fluke = steady(NOW - DAY, 300, 300, pace=0.0001)
    SAMPLES.append(tmp_path, BUSY.instance, steady(NOW - 90 * DAY, HOUR, 300) + fluke)
    slowdown, slow = Slowdown(tmp_path), replace(BUSY, progress=replace(TEST, seconds_per_iteration=pace, **changes))
    slow = replace(slow, workload=workload_of(slow, Settings()))
    shares = [slowdown.share(replace(slow, updated=NOW + 60 * minute)) for minute in range(62)]
    assert (shares[:59], shares[-1]) == ([None] * 59, share and pytest.approx(share, abs=0.001))
    assert slowdown.share(replace(BUSY, updated=NOW + 4000)) is None


def test_being_polite_is_other_work():
    assert workload_of(BUSY, replace(Settings(), polite=True)) != workload_of(BUSY, replace(Settings(), polite=False))


def test_a_slow_card_sends_the_error_event_and_marks_the_history(tmp_path):
    write_ini(tmp_path, OnEvent="echo sent> sent.txt")
    prelude = patched("pylucas.service.output.slowdown.Slowdown.share", "lambda *_: 0.25")
    with Service(tmp_path, prelude=prelude) as service:
        service.wait_for("Warning: For an hour or more, cpu 0 has been 25% slower")
        (instance,) = wait_until(lambda: MARKS.instances(tmp_path))
        wait_until(lambda: "slower" in read_text_or_nothing(tmp_path / ".pylucas-last-error"))
        assert len(service.stop().split("slower")) == 2
    assert "25% slower" in MARKS.read(tmp_path, instance)[0].text


def read_text_or_nothing(path):
    return path.read_text() if path.exists() else ""
