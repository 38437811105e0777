"""Davidson's method, a Krylov method with a preconditioner, aimed at the fastest growth.

Each iteration adds the preconditioned residual of one approximate mode to the space. Under this a
false mode sinks and a true one converges. A preconditioner sees only the frequencies near its
shift, so a survey moves it along the frequencies where a faster mode could hide.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from gyroweave.model.arrays import Complex
from gyroweave.solver.eigenmodes import dense
from gyroweave.solver.eigenmodes.field_lines import FieldLines
from gyroweave.solver.eigenmodes.preconditioner import Preconditioner
from gyroweave.solver.eigenmodes.step import Step
from gyroweave.solver.eigenmodes.subspace import RitzPair, Subspace

# Told at each iteration how many modes have converged, and the residual of the next.
Watcher = Callable[[int, float], None]

# Numbers of iterations.
_FIRST_LOOK = 30  # before the survey, to learn the growth rate that a hidden mode must beat
_SOUNDING, _CLIMB = 4, 6  # at each shift of the survey: with no mode in view, and after one
_PATIENCE = 80  # for each mode that does not grow
_RETUNE = 10  # between factorisations, at least

# In units of the typical rate.
_SMALLEST_RATE = 0.01  # residuals of slower modes are relative to this
_MARGINAL = 1e-3  # slower growth is lost among the modes of the discrete continuum
_CROWDED = 0.05  # below this growth rate, modes are many and close
_LOWEST_STATION = 0.1

_STATION_RATIO = 0.4  # of the frequencies of successive shifts
_ROUGH = 0.01  # a residual that is small enough to rank a mode


def capacity(count: int) -> int:
    return 60 + 8 * count


class Davidson:
    def __init__(
        self, step: Step, count: int, tolerance: float, watch: Watcher | None = None
    ) -> None:
        self.step, self._count, self._tolerance, self._watch = step, count, tolerance, watch
        # Drift frequencies are of the order of ky ρ c_s/a, from ion to electron scales.
        self.typical_rate = min(max(abs(step.model.case["KY"]), 0.05), 0.3 / step.time_step)
        self.space = Subspace(step, capacity(count))
        self._preconditioner = Preconditioner(step, self.typical_rate)
        self._random = np.random.default_rng(0)
        self._iterations = self._tuned_at = 0
        self._progress = (0, 1.0)
        self.exhausted = False

    def relative(self, pair: RitzPair, residual: Complex) -> float:
        return self.step.norm(residual) / max(abs(pair.rate), _SMALLEST_RATE * self.typical_rate)

    def grows(self, pair: RitzPair) -> bool:
        return pair.rate.real > _MARGINAL * self.typical_rate

    def search(self, starts: Sequence[Complex], limit: int) -> list[RitzPair]:
        """The best approximations, the fastest growing first, after at most `limit` iterations."""
        for h in starts:
            self.space.add(h)
        self.space.add(self._preconditioner(self._smooth_state()))
        for pairs, residual in self._plan():
            if self.space.size == self.step.model.grid.unknowns:
                break
            if self._iterations == limit:
                self.exhausted = True
                break
            self._iterations += 1
            if self._watch:
                self._watch(*self._progress)
            if self.space.size == self.space.capacity:
                self.space.shrink(pairs[: self._count + self.space.capacity // 3])
            if not self.space.add(self._preconditioner(residual)):
                self.space.add(self._random.standard_normal(residual.size).astype(complex))
        return self.space.ritz_pairs()

    def _plan(self) -> Iterator[tuple[list[RitzPair], Complex]]:
        """For each iteration: the pairs in the order of their worth, and what to precondition."""
        yield from self._converge(max(self._tolerance, _ROUGH), _FIRST_LOOK * self._count)
        for shift in self._stations():
            yield from self._survey(shift)
        last = self.space.ritz_pairs()[: self._count][-1]
        in_crowd = self._count > 1 and last.rate.real < _CROWDED * self.typical_rate
        if in_crowd and self.step.model.grid.unknowns <= dense.MOST_UNKNOWNS:
            self.space.clear()
            for h in dense.leading_states(self.step, self._count):
                self.space.add(h)
        yield from self._converge(self._tolerance)

    def _converge(
        self, tolerance: float, budget: int | None = None
    ) -> Iterator[tuple[list[RitzPair], Complex]]:
        patience = _PATIENCE * self._count
        self._tuned_at = -_RETUNE
        while patience and self._iterations != budget:
            pairs = self.space.ritz_pairs()
            for rank, pair in enumerate(pairs[: self._count]):
                residual = self.space.residual(pair)
                self._progress = (rank, self.relative(pair, residual))
                if self._progress[1] > tolerance:
                    break
            else:
                if len(pairs) >= self._count:
                    return
                residual = self._smooth_state()
            patience -= not self.grows(pair)
            if budget is None:
                self._retune(pair.rate, self._progress[1])
            yield pairs, residual

    def _stations(self) -> Iterator[complex]:
        """Shifts on both sides, from above the diamagnetic frequencies down to the rate to beat."""
        plasma = self.step.model.plasma
        gradients = np.abs(plasma.density_gradient) + np.abs(plasma.temperature_gradient)
        drive = np.max(gradients / np.abs(plasma.charge_over_temperature))
        frequency = max(self.typical_rate * max(float(drive), 2), 1)
        while True:
            to_beat = max(self.space.ritz_pairs()[: self._count][-1].rate.real, 0)
            for sign in (1, -1):
                yield complex(to_beat + frequency / 4, sign * frequency)
            frequency *= _STATION_RATIO
            if frequency < max(3 * to_beat, _LOWEST_STATION * self.typical_rate):
                return

    def _survey(self, shift: complex) -> Iterator[tuple[list[RitzPair], Complex]]:
        """Let the fields respond at this rate, and then follow the likeliest mode near it."""
        self._preconditioner.move_to(shift)
        residual = self._smooth_state()
        for _ in range(_SOUNDING):
            yield self.space.ritz_pairs(), residual
            residual = self.space.newest_residual(shift)
        for _ in range(_CLIMB):
            pairs = self.space.ritz_pairs()
            for pair in sorted(pairs, key=lambda pair: abs(pair.rate - shift)):
                residual = self.space.residual(pair)
                if self.relative(pair, residual) > _ROUGH:
                    break
            leaders, others = pairs[: self._count], pairs[self._count :]
            yield leaders + sorted(others, key=lambda other: other is not pair), residual

    def _retune(self, rate: complex, error: float) -> None:
        """Move the shift to just beside the mode, where the preconditioner knows its resonances."""
        if self._iterations - self._tuned_at < _RETUNE:
            return
        margin = max(min(error, 1) * abs(rate) / 2, _SMALLEST_RATE * self.typical_rate / 10)
        shift = rate + margin
        if abs(shift - self._preconditioner.shift) > max(abs(rate.real), margin):
            self._preconditioner.move_to(shift)
            self._tuned_at = self._iterations

    def _smooth_state(self) -> Complex:
        """A state that is smooth along the field line, has both parities, and moves every field."""
        model, random = self.step.model, self._random
        lines, velocity = FieldLines(model), model.velocity
        width = 1 + np.abs(lines.angle / np.pi) ** 2
        along = [shape / width for shape in (1, np.sin(lines.angle / 2), np.cos(lines.angle))]
        moments = [np.ones_like(velocity.weight), velocity.perpendicular_energy - 1]
        moments.append(velocity.parallel_speed)
        size = (model.grid.n_species, len(moments), len(along))
        amplitudes = np.exp(2j * np.pi * random.random(size))
        big_h = np.einsum("sma,mex,atj->sextj", amplitudes, moments, along, optimize=True)
        return lines.fold(big_h.reshape(-1, *lines.angle.shape)).swapaxes(0, 1).ravel()
