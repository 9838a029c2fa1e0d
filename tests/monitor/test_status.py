import errno
import json
import math
import shutil
import subprocess
import sys
import time
from dataclasses import replace

import gmpy2
import pynvml
import pytest
from prometheus_client.parser import text_string_to_metric_families

from pylucas.cli import main
from pylucas.compute.progress import SQUARING, Progress, squaring_cost
from pylucas.device import cards
from pylucas.disk.claims import CLAIMS_FILE, claim
from pylucas.monitor import status as module
from pylucas.monitor.metrics import write_metrics
from pylucas.monitor.status import BegunTest, Pause, Status, other_statuses, read_statuses, save_status
from pylucas.service.output.publisher import log_label
from pylucas.service.output.readings import Readings
from pylucas.settings.run_hours import RunHours
from pylucas.work.work_file import listed_work
from tests.fake_nvml import install_cards
from tests.service.process import Service, write_ini
from tests.support import SAMPLES, STRIDE

P = 57885161
PROGRESS = Progress(P, "LL", P // 4, P - 2, "fused", 3 << 20, 50e-6, 0.25, {"roundoff": 2, "jacobi": 0})
PROGRESS = replace(PROGRESS, iteration_cost=squaring_cost(P))
QUEUE = {"work_file": "/w/worktodo.txt", "queue_length": 3, "queue_eta": 5000.0}
BUSY = Status("a/0", "cpu 0", "running", progress=PROGRESS, **QUEUE)
SECOND = replace(BUSY, instance="a/1", name="cpu 1")


def label_in(folder, ours):
    return log_label(ours, other_statuses(folder, ours))


def write_metrics_in(path, folder, ours):
    write_metrics(path, ours, other_statuses(folder, ours))


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Makes a status that of a live instance in the current folder, and returns its claim."""
    monkeypatch.chdir(tmp_path)
    claims = []

    def start(status):
        claims.append(claim(tmp_path, status.instance).file)
        save_status(tmp_path, replace(status, updated=time.time()))
        return claims[-1]

    yield start
    for file in claims:
        file.close()


@pytest.fixture
def ask(capsys):
    def ask():
        assert main(["status"]) == 0
        text = capsys.readouterr().out
        assert main(["status", "--json"]) == 0
        return text, json.loads(capsys.readouterr().out)

    return ask


def test_a_folder_where_nothing_ever_ran_is_left_untouched(start, ask, tmp_path):
    text, document = ask()
    assert "not running" in text
    assert (document["running"], document["instances"], list(tmp_path.iterdir())) == (False, [], [])


def test_another_folder_can_be_named(start, tmp_path, monkeypatch, capsys):
    start(BUSY)
    monkeypatch.chdir("/")
    assert [main(["status", str(folder)]) for folder in (tmp_path, tmp_path / "typo")] == [0, 2]
    assert f"is running in {tmp_path}" in capsys.readouterr().out


def test_a_running_test_shows_its_card_speed_errors_and_energy(start, ask):
    start(replace(BUSY, name="card 1", card="NVIDIA H100", power_watts=250.0))
    text, document = ask()
    for part in ("card 1 (NVIDIA H100", f"M{P} LL", "25.00%", "0.0500 ms", "36m 10s", "2 roundoff", "250 W, 12.50 mJ"):
        assert part in text
    (instance,) = document["instances"]
    assert document["running"]
    assert instance["eta_seconds"] == pytest.approx(0.75 * P * 50e-6)
    assert instance["joules_per_iteration"] == pytest.approx(0.0125)


def test_a_work_file_that_cannot_be_read_has_the_eta_that_its_instance_gave(start, ask):
    start(BUSY)
    (queue,) = ask()[1]["queues"]
    assert (queue["work_file"], queue["length"], queue["eta_seconds"]) == ("/w/worktodo.txt", 3, 5000)


def test_an_instance_and_a_reader_give_one_eta_which_counts_what_is_left_and_every_card(start, ask, tmp_path):
    ours = with_queue(tmp_path, f"Test={P}\nTest=57885167\nPRP=57885167\n")
    lines = listed_work(tmp_path / "worktodo.txt")
    for status, tests in (ours, 2.75), (replace(ours, instance="b", progress=None), 1.75):
        start(status)
        own = Readings(tmp_path, ours.instance).add_to(ours, None, lines, other_statuses(tmp_path, ours)).queue_eta
        assert own == ask()[1]["queues"][0]["eta_seconds"] == pytest.approx(tests * P * 50e-6)


def test_an_exponent_twice_the_size_counts_for_about_four_tests(start, ask, tmp_path):
    start(with_queue(tmp_path, f"Test={P}\nTest={gmpy2.next_prime(2 * P)}\n"))
    assert 4.75 < ask()[1]["queues"][0]["eta_seconds"] / (P * 50e-6) < 5


def test_an_idle_instance_runs_with_an_empty_queue(start, ask):
    start(Status("a/0", "cpu 0", "idle", work_file="/w/worktodo.txt", queue_eta=0.0))
    text, document = ask()
    assert "idle" in text and "no work" in text
    assert (document["running"], document["queues"][0]["eta_seconds"]) == (True, 0)


@pytest.mark.parametrize(("last_word", "state"), [("stopped", "stopped"), ("running", "killed"), ("idle", "killed")])
def test_an_ended_instance_keeps_its_place_and_has_no_eta(start, ask, last_word, state):
    start(BUSY.ended("stopped") if last_word == "stopped" else replace(BUSY, state=last_word)).close()
    text, document = ask()
    (instance,) = document["instances"]
    assert "not running" in text and state in text and "ETA" not in text
    assert (instance["state"], instance["iteration"], instance["eta_seconds"]) == (state, P // 4, None)


def test_without_locks_silence_tells_a_dead_instance(start, tmp_path, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    start(BUSY)
    (tmp_path / CLAIMS_FILE).touch()
    monkeypatch.setattr("pylucas.system.byte_is_locked", no_locks)
    assert read_statuses(tmp_path)[0].state == "running"
    monkeypatch.setattr(module, "_SILENT_SECONDS", 0)
    assert read_statuses(tmp_path)[0].state == "killed"


def test_lines_are_labelled_only_while_another_instance_runs(start, tmp_path):
    start(BUSY)
    assert label_in(tmp_path, BUSY) == ""
    with start(SECOND):
        assert [label_in(tmp_path, status) for status in (BUSY, SECOND)] == ["cpu 0", "cpu 1"]
    assert label_in(tmp_path, BUSY) == ""


def test_a_status_that_may_not_be_read_is_taken_for_another_instance_s(start, tmp_path, monkeypatch):
    def refuse(path):
        raise PermissionError(errno.EACCES, "Permission denied")

    start(SECOND)
    monkeypatch.setattr(type(tmp_path), "read_bytes", refuse)
    assert label_in(tmp_path, BUSY) == "cpu 0"


@pytest.mark.parametrize(
    "content", [b"", bytes(500), b"[1]", b"7", b'{"instance": "x"', b'{"updated": "now"}', b"\xff", b"[" * 5000]
)
def test_a_damaged_file_hides_no_other_instance(start, ask, tmp_path, content):
    start(BUSY)
    (tmp_path / ".pylucas-status-x.json").write_bytes(content)
    assert [instance["name"] for instance in ask()[1]["instances"]] == ["cpu 0"]


def test_a_version_1_file_still_opens(start, ask, tmp_path):
    shutil.copy(SAMPLES / "status-v1.json", tmp_path / ".pylucas-status-sample.json")
    (instance,) = ask()[1]["instances"]
    assert (instance["state"], instance["exponent"], instance["errors"]["roundoff"]) == ("killed", P, 2)


def test_a_status_still_has_every_field_that_it_was_released_with(tmp_path):
    sample = json.loads((SAMPLES / "status-v1.json").read_text())
    del sample["queue_work"]  # it was never in `status --json`
    process = {name: sample[name] for name in ("instance", "name", "host", "pid", "updated")}
    save_status(tmp_path, replace(BUSY, **process))
    written = json.loads(next(tmp_path.iterdir()).read_text())
    assert written.pop("errors") == sample.pop("errors")
    assert {name: written[name] for name in sample} == pytest.approx(sample)


def test_a_status_comes_back_from_its_file_whole(start, tmp_path):
    hours, begun = RunHours.parse("22:00-07:00"), {"c": BegunTest(P, "LL", 5, P - 2, None)}
    test = replace(PROGRESS, phase=("Proof", 0.5), unit="bricks", seconds_per_iteration=0.25, run_hours=hours)
    status = replace(BUSY, progress=test, pause=Pause("hours", "now", 5.0), run_hours=hours, speeds={"bricks": 0.5})
    start(status := replace(status, begun=begun, failure="odd bytes: \udcff"))
    assert [replace(each, updated=status.updated) for each in read_statuses(tmp_path)] == [status]


def test_a_paused_instance_s_file_still_opens(start, tmp_path):
    shutil.copy(SAMPLES / "status-v1-paused.json", tmp_path / ".pylucas-status-sample.json")
    with claim(tmp_path, "a/0").file:
        (status,) = read_statuses(tmp_path)
    assert (status.pause.reason, str(status.run_hours), status.test_joules) == ("hours", "22:00-07:00", 7.2e6)
    assert (status.speeds, status.progress.iteration_cost) == ({SQUARING: 3e13}, squaring_cost(P))
    assert status.begun == {f"c{P}": BegunTest(P, "LL", P // 4, P - 2, 7.2e6)}


def with_queue(folder, text):
    (folder / "worktodo.txt").write_text(text)
    return replace(BUSY, work_file=str(folder / "worktodo.txt"), speeds={SQUARING: squaring_cost(P) / 50e-6})


def test_each_line_has_an_eta_on_the_card_that_is_free_first(start, ask, tmp_path):
    busy = with_queue(tmp_path, f"PRP=57885167\n# mine\nTest={P}\nnonsense\nTest=57885167\nTest={P}\n")
    start(busy)
    text, document = ask()
    (queue,) = document["queues"]
    assert [line["eta_seconds"] / (P * 50e-6) for line in queue["lines"]] == pytest.approx([1.75, 0.75, 2.75])
    assert (queue["length"], queue["eta_seconds"]) == (3, queue["lines"][-1]["eta_seconds"])
    assert "25.00%  ETA 36m 10s" in text and "on cpu 0" in text
    start(replace(busy, instance="b", name="cpu 1", progress=None))
    assert [line["eta_seconds"] / (P * 50e-6) for line in ask()[1]["queues"][0]["lines"]] == pytest.approx(
        [1, 0.75, 1.75]
    )


def test_etas_allow_for_the_hours_and_a_pause_says_why(start, ask, tmp_path):
    hours = RunHours.parse("-".join(time.strftime("%H:%M", time.localtime(time.time() + s)) for s in (7200, 18000)))
    pause = Pause("hours", "until tonight", time.time() + 7200)
    start(paused := replace(with_queue(tmp_path, f"Test={P}\n"), state="paused", pause=pause, run_hours=hours))
    text, document = ask()
    etas = [document["instances"][0]["eta_seconds"], document["queues"][0]["lines"][0]["eta_seconds"]]
    assert etas == pytest.approx([7200 + 0.75 * P * 50e-6] * 2, abs=100)
    assert "paused (process" in text and "until tonight" in text
    write_metrics_in(tmp_path / "m", tmp_path, paused)
    assert samples(tmp_path / "m")["paused_until_timestamp_seconds", "cpu 0", None] == pytest.approx(pause.until)


def test_with_nothing_running_the_queue_has_its_progress_and_etas_and_the_results_are_listed(start, ask, tmp_path):
    write_ini(tmp_path)
    (tmp_path / "worktodo.txt").write_text("Test=1283\nTest=4441\nPRP=4447\n")
    text, document = ask()
    assert text.count("ETA unknown") == 4 and document["results"] == []
    for flags in (["--stop-at", 2220], ["2309"]):  # the second run must not forget the test that the first began
        with Service(tmp_path, *flags) as service:
            service.finish()
    text, document = ask()
    begun, waiting = document["queues"][0]["lines"]
    assert (round(begun["percent"]), waiting["percent"]) == (50, 0)
    assert waiting["eta_seconds"] / begun["eta_seconds"] == pytest.approx(3, rel=0.01)
    assert "if work began now" in text and "M1283 is not prime (LL).\n  M2309 is not prime (LL)." in text
    (tmp_path / "c4441").unlink()
    assert ask()[1]["queues"][0]["lines"][0]["percent"] == 0


def test_with_nothing_running_a_factoring_line_has_its_progress_too(start, ask, tmp_path):
    write_ini(tmp_path)
    (tmp_path / "worktodo.txt").write_text("Pminus1=1,2,4441,-1,3000,3000\nTest=4441\n")
    with Service(tmp_path, "--stop-at", 2200) as service:
        service.finish()
    factoring, test = ask()[1]["queues"][0]["lines"]
    assert (round(factoring["percent"], -1), test["percent"]) == (50, 0)


def test_a_test_s_energy_outlasts_a_restart_and_leaves_out_pauses(start, ask, tmp_path, monkeypatch):
    install_cards(monkeypatch)
    counter = iter([0, 3.6e9, 9e9, 0, 3.6e9])  # millijoules; the driver is reloaded before the second run
    monkeypatch.setattr(pynvml, "nvmlDeviceGetTotalEnergyConsumption", lambda handle: next(counter))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetTemperature", lambda handle, sensor: 71)
    (tmp_path / "c").touch()
    busy, card = replace(BUSY, checkpoint_file="c"), cards.find_card("0")
    for run in ([busy, busy, replace(busy, pause=Pause("setting", ""))], [busy, busy]):
        readings = Readings(tmp_path, busy.instance)
        for status in run:
            save_status(tmp_path, last := readings.add_to(status, card, (), ()))
    start(last)
    text, _ = ask()
    assert "71 C" in text and "250 W" in text and "2.000 kWh" in text


def test_a_card_that_tells_nothing_shows_no_readings(tmp_path, monkeypatch):
    install_cards(monkeypatch)
    monkeypatch.setattr(cards, "power", lambda card: None)
    readings = Readings(tmp_path, BUSY.instance)
    *_, last = (readings.add_to(replace(BUSY, checkpoint_file="c"), cards.find_card("0"), (), ()) for _ in range(2))
    assert (last.temperature_celsius, last.power_watts, last.test_joules) == (None, None, None)


ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    1e-320,
    1e29,
    10**400,
    math.nan,
    math.inf,
    "",
    "\ud800",
    [],
    {"nan": None},
    {"\ud800": 1},
    {"\0": {"exponent": 1}},
    "\0",
]


FIELDS = [
    *json.loads((SAMPLES / "status-v1-paused.json").read_text()),
    "unit",
    "iteration_cost",
    "speeds",
    "queue_eta_seconds",
]


@pytest.mark.parametrize("field", FIELDS)
def test_no_odd_value_in_another_instance_s_file_gives_a_traceback(start, ask, tmp_path, field):
    ours = replace(BUSY, metrics_file="m")
    start(ours)
    start(replace(ours, instance="b"))
    path = tmp_path / ".pylucas-status-b.json"
    record = json.loads(path.read_text())
    for value in ODD_VALUES[len(field) % STRIDE :: STRIDE]:
        path.write_text(json.dumps(record | {field: value}))
        assert "a/0" in [instance["instance"] for instance in ask()[1]["instances"]]
        write_metrics_in(tmp_path / "m", tmp_path, ours)


def test_status_imports_nothing_heavy(tmp_path):
    script = "import sys; from pylucas.cli import main; main(['status']); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split()
    assert "pylucas.cli.status" in modules
    assert not {"numpy", "cupy", "gmpy2", "pynvml", "rich", "watchdog", "prometheus_client"} & set(modules)


def samples(path):
    families = text_string_to_metric_families(path.read_text())
    return {
        (sample.name.removeprefix("pylucas_"), sample.labels["device"], sample.labels.get("check")): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_give_progress_speed_errors_checkpoint_age_queue_and_power(start, tmp_path):
    path = tmp_path / "pylucas.prom"
    write_metrics_in(
        path, tmp_path, replace(BUSY, name="card 0", power_watts=250.0, checkpoint_time=time.time() - 1000)
    )
    found = samples(path)
    expected = {"up": 1, "progress_ratio": 0.25, "iteration_seconds": 50e-6, "roundoff_error": 0.25}
    expected |= {"queue_length": 3, "power_watts": 250, "queue_eta_seconds": 5000}
    assert {name: found[name, "card 0", None] for name in expected} == pytest.approx(expected)
    assert 1000 <= found["checkpoint_age_seconds", "card 0", None] < 1300
    assert found["errors", "card 0", "roundoff"] == 2


def test_instances_that_share_a_metrics_file_all_appear_in_it(start, tmp_path):
    path = tmp_path / "pylucas.prom"
    start(replace(SECOND, metrics_file=str(path))).close()
    start(replace(BUSY, instance="elsewhere", name="cpu 2", metrics_file="/other.prom"))
    write_metrics_in(path, tmp_path, replace(BUSY, metrics_file=str(path)))
    assert {key[1]: value for key, value in samples(path).items() if key[0] == "up"} == {"cpu 0": 1, "cpu 1": 0}
    assert [key[1] for key in samples(path) if key[0] == "queue_length"] == ["cpu 0"]


def test_the_status_stays_fresh_on_a_disk_that_has_no_room_for_a_new_file(tmp_path, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    save_status(tmp_path, BUSY)
    monkeypatch.setattr(module, "write_atomically", refuse)
    with pytest.raises(OSError, match="No space"):
        save_status(tmp_path, Status(BUSY.instance, BUSY.name, "stopped", failure="Full."))
    assert [(status.state, status.failure) for status in read_statuses(tmp_path)] == [("stopped", "Full.")]
