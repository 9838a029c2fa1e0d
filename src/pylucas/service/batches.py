"""How many squarings to ask for at once."""

TARGET_SECONDS = 0.2
"""Long enough that the GPU's rest between batches is under 0.1%, short enough to answer a signal."""
_MOST_GROWTH = 8


class BatchSize:
    """Starts at one squaring, since one may take seconds, and follows the measured speed."""

    def __init__(self) -> None:
        self.squarings = 1

    def learn(self, squarings: int, seconds: float) -> None:
        fitting = max(int(squarings * TARGET_SECONDS / max(seconds, 1e-9)), 1)
        if seconds > TARGET_SECONDS:
            self.squarings = min(self.squarings, fitting)
        else:  # a batch that a report cut short is mostly overhead, and is no sign of slowness
            self.squarings = max(self.squarings, min(fitting, _MOST_GROWTH * self.squarings))
