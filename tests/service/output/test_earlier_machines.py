import time
from dataclasses import replace

import pytest

from pylucas.compute.progress import Progress
from pylucas.monitor.document import read_snapshot
from pylucas.monitor.status import Status, read_statuses, save_status
from pylucas.service.output.housekeeping import forget_earlier_machines
from tests.service.process import Service, write_ini

TEST, HOUR_AGO = Progress(1283, "LL", 100, 1281, "cpu", 1024), time.time() - 3600
EARLIER = Status("GPU-1", "card 0", "running", "yesterday's", updated=HOUR_AGO - 1, progress=TEST)
OURS = Status("GPU-2", "card 0", "running", progress=TEST)


def test_a_killed_machine_is_no_trouble_once_a_later_one_has_its_test(tmp_path):
    write_ini(tmp_path)
    (tmp_path / "worktodo.txt").write_text("Test=1283\n")
    save_status(tmp_path, EARLIER)
    assert "Nothing has been heard" in read_snapshot(tmp_path).troubles[0].text
    with Service(tmp_path, "--stop-at", 500) as service:
        service.finish()
    assert read_snapshot(tmp_path).troubles == []


@pytest.mark.parametrize(
    ("changes", "is_kept"),
    [
        ({}, False),
        ({"state": "stopped"}, False),
        ({"host": OURS.host}, True),
        ({"updated": HOUR_AGO + 1}, True),
        ({"progress": replace(TEST, exponent=1279)}, True),
        ({"progress": None}, True),
    ],
)
def test_only_another_machine_that_ended_first_with_the_same_test_is_forgotten(tmp_path, changes, is_kept):
    save_status(tmp_path, replace(EARLIER, **changes))
    forget_earlier_machines(tmp_path, OURS, read_statuses(tmp_path), HOUR_AGO)
    assert bool(read_statuses(tmp_path)) == is_kept
