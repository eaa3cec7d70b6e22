"""Named parameters that affect only speed, and how tuned values travel with a graph to the code that reads them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

Parameters = tuple[tuple[str, int], ...]
"""Values by name, in order of their names. A parameter that is left out has its default."""

Variant = tuple[int, int, Parameters]
"""Parameters for a kernel whose result has from this many elements up to, but not including, that many."""

ANY_SIZE = (0, 2**62)
LAYOUT = frozenset({"strassen", "width", "winograd"})
"""The parameters that decide how weights are stored."""

SCHEDULES_VERSION = 1
"""Raised when a parameter changes its meaning, so that records of the old one are set aside."""


@dataclass(frozen=True)
class Knob:
    """One parameter, as a schedule met it."""

    name: str
    value: int
    default: int
    choices: tuple[int, ...]
    estimates: tuple[float, ...]
    """For each choice, the kernel's estimated time as a ratio to that with the default."""
    splits_work: bool = False
    """Whether it matters only with several threads."""


class Knobs:
    """Answers a schedule's questions, and lists them. The list is the space that the tuner searches."""

    def __init__(self, chosen: Parameters = ()) -> None:
        self.chosen = chosen
        self.asked: dict[str, Knob] = {}

    def pick(
        self,
        name: str,
        default: int,
        choices: Iterable[int],
        cost: Callable[[int], float] = lambda value: 1.0,
        splits_work: bool = False,
    ) -> int:
        """The chosen value if it is one of the choices, or else the default. Every choice must give a right kernel."""
        values = tuple(sorted({default, *choices}))
        value = next((value for key, value in self.chosen if key == name and value in values), default)
        estimates = tuple(cost(choice) / cost(default) for choice in values)
        self.asked[name] = Knob(name, value, default, values, estimates, splits_work)
        return value


@dataclass(frozen=True)
class Choice:
    """What tuning chose for the kernel that a node will decide. All variants share the layout of the weights."""

    layout: Knobs = field(default_factory=Knobs)
    variants: tuple[Variant, ...] = ()
