"""What the search for eigenmodes returns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, overload

from gyroweave.case import Case
from gyroweave.model.arrays import Complex, Real

Stability = Literal["unstable", "stable", "unconverged"]
FIELDS = ("phi", "a_parallel", "b_parallel")
CHANNELS = ("particles", "energy", "momentum")
_DEFINITE_PARITY = 0.9


@dataclass(frozen=True, eq=False)
class Mode:
    """A mode that varies as exp(−i(ω + iγ)t), with both rates in c_s/a."""

    omega: float
    gamma: float
    residual: float  # how far one step is from multiplying it by a number, relative to |ω + iγ|Δt
    converged: bool
    direction: Literal["ion", "electron"]  # the diamagnetic drift that it travels with
    evenness: float  # of φ about θ = 0: 1 if it is even, and −1 if it is odd
    angle: Real = field(repr=False)  # along the field line
    eigenfunction: Complex = field(repr=False)  # (field, angle), with φ = 1 at its peak
    weights: Real = field(repr=False)  # quasilinear: (field, channel, species)
    state: Complex = field(repr=False)  # h, with the axes (θ, velocity, n, p)

    @property
    def parity(self) -> Literal["ballooning", "tearing", "mixed"]:
        if abs(self.evenness) < _DEFINITE_PARITY:
            return "mixed"
        return "ballooning" if self.evenness > 0 else "tearing"

    def summary(self) -> dict[str, object]:
        """All but the large arrays, for JSON. The weights are summed over the fields."""
        names = ("omega", "gamma", "residual", "converged", "direction", "parity", "evenness")
        weights = dict(zip(CHANNELS, self.weights.sum(axis=0).tolist(), strict=True))
        return {name: getattr(self, name) for name in names} | {"weights": weights}


@dataclass(frozen=True, eq=False)
class Spectrum(Sequence[Mode]):
    """The leading modes of a case, the fastest growing first."""

    modes: tuple[Mode, ...]
    status: Stability
    time_step: float  # the DELTA_T that they belong to
    steps: int  # all that were taken
    notices: tuple[str, ...]
    case: Case = field(repr=False)  # as it was given
    # More states than the modes' own, unfolded along the field line, for a neighbour to start from.
    seeds: tuple[Complex, ...] = field(default=(), repr=False)

    @overload
    def __getitem__(self, index: int) -> Mode: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Mode]: ...
    def __getitem__(self, index: int | slice) -> Mode | Sequence[Mode]:
        return self.modes[index]

    def __len__(self) -> int:
        return len(self.modes)

    def __iter__(self) -> Iterator[Mode]:
        return iter(self.modes)

    @property
    def stable(self) -> bool:
        return self.status == "stable"

    def summary(self) -> dict[str, object]:
        return {
            "status": self.status,
            "time_step": self.time_step,
            "steps": self.steps,
            "notices": list(self.notices),
            "modes": [mode.summary() for mode in self.modes],
        }
