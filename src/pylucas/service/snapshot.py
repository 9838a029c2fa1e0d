"""What the service is doing at one moment: the plain records that reports, the bar, status and metrics show."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from pylucas.device.cards import Card


@dataclass(frozen=True)
class Progress:
    """Where one test stands."""

    exponent: int
    kind: str
    """LL, PRP or Cert."""
    iteration: int
    total: int
    """The test's last iteration."""
    engine: str
    length: int
    """The transform's length in words."""
    seconds_per_iteration: float | None = None
    """From recent wall time in this process; None until that has been measured."""
    roundoff: float = 0.0
    """The largest round-off, aged by ErrorReset."""
    errors: Mapping[str, int] = field(default_factory=dict)
    """How often each check has failed in this test."""
    checkpoint_time: float | None = None
    """When a checkpoint last reached the disk, in seconds since the epoch."""
    task: tuple[str, float] | None = None
    """Work beside the iterations, such as building the proof: its name, and the share done from 0 to 1."""

    @property
    def percent(self) -> float:
        return 100 * self.iteration / max(self.total, 1)

    @property
    def eta_seconds(self) -> float | None:
        if self.seconds_per_iteration is None:
            return None
        return (self.total - self.iteration) * self.seconds_per_iteration


@dataclass(frozen=True)
class Snapshot:
    """Where one instance stands."""

    instance: str
    """The name that it has claimed in its folder. It counts as alive while it holds that claim."""
    state: Literal["starting", "running", "idle", "stopped"]
    card: Card | None = None
    """None on the CPU."""
    progress: Progress | None = None
    work_file: str | None = None
    """The full path of the queue that it works on; None when it tests one exponent."""
    queue: tuple[tuple[int, int], ...] = ()
    """The exponent and the number of iterations of every usable line in the work file, running or not."""
    metrics_file: str | None = None
    """The full path of MetricsFile. Instances that name the same file all appear in it."""
    failure: str | None = None
    """Why it stopped, if not by request."""
    device: str = "0"
    """DeviceNumber, which on the CPU only names the instance."""
