"""What a benchmark is."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from systems import BUILD, ROOT, Place

DOWNLOADS = BUILD / "downloads"
HELPERS = ROOT / "bench/helpers"

# A figure's name ends in its unit.
Figures = dict[str, float]


@dataclass
class Settings:
    quick: bool
    shared: Path  # for what is made once and used by every run
    mysqld: Path
    warehouses: int
    database_options: list[str]
    recorded: dict[str, dict[str, str]] = field(default_factory=dict)  # goes into the results

    def size(self, full: int, quick: int) -> int:
        return quick if self.quick else full


@dataclass(frozen=True)
class Target:
    """`figure` of `system`, divided by that of `rival` or less it, must be within `bound`."""

    figure: str
    system: str
    relation: Literal["<=", ">="]
    bound: float
    rival: str | None = None
    by: Literal["ratio", "difference"] = "ratio"


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    method: str
    measure: Callable[[Place, Settings], Figures]
    systems: Sequence[str]
    targets: Sequence[Target]  # on the first of the disks
    charted: Sequence[str]  # the figures to draw
    flush_ms: Sequence[float] = (5,)
    packages: Sequence[str] = ()  # groups of tools/packages.txt
    fetch: Callable[[], None] | None = None


def percentile(values: Sequence[float], percent: float) -> float:
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]
