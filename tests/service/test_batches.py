import pytest

from pylucas.service.batches import BatchSize


@pytest.mark.parametrize("seconds_each", [2e-6, 130e-6, 5e-3, 0.15])
def test_batches_grow_quickly_to_a_fifth_of_a_second_and_never_past_it(seconds_each):
    batch = BatchSize()
    for _ in range(8):
        seconds = 1e-4 + batch.squarings * seconds_each
        assert seconds <= 0.21
        batch.learn(batch.squarings, seconds)
    assert seconds >= 0.14


def test_a_card_that_slows_down_gets_smaller_batches_at_once_but_a_short_batch_changes_nothing():
    batch = BatchSize()
    batch.squarings = 1000
    batch.learn(1, 0.01)
    assert batch.squarings == 1000
    batch.learn(1000, 2.0)
    assert batch.squarings == 100
    batch.learn(100, 1000.0)
    assert batch.squarings == 1
