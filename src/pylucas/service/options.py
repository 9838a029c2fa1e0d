"""What the command line asks of the service."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pylucas.files.settings import DEFAULT_INI


@dataclass(frozen=True)
class Options:
    ini: Path = DEFAULT_INI
    overrides: Mapping[str, object] = field(default_factory=dict)
    """Flags, as values for the fields of `Settings` of these names. They beat the ini, also after a reload."""
    exponent: int | None = None
    """Test this one exponent, leave the work file alone, and return."""
    prp: bool = False
    stop_at: int | None = None
    exit_when_idle: bool = False
