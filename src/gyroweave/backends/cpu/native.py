"""Loads the kernel module that suits this processor, and describes it for the type checker."""

import os
from collections.abc import Sequence
from importlib import import_module
from typing import Protocol, cast

from gyroweave.backends.cpu.tables import Tables
from gyroweave.errors import InputError
from gyroweave.model.arrays import Complex, Index, Real
from gyroweave.model.collisions.factored import FactoredPropagator

OVERRIDE = "GYROWEAVE_INSTRUCTION_SET"


class Kernels(Protocol):
    """See native/bindings.cpp. States are flat arrays in the order of `Layout`."""

    def __init__(self, tables: Tables, threads: int) -> None: ...
    def stage(
        self,
        out: Real,
        terms: Sequence[tuple[float, Real]],
        weight: float,
        state: Real,
        fields: Complex,
    ) -> float: ...
    def moments(self, out: Complex, state: Real) -> None: ...
    def project(
        self,
        out: Complex,
        state: Real,
        fields: Complex,
        weights: Real,
        bessel: Index,
        taps: Real,
        first_plane: int,
        planes: int,
    ) -> None: ...
    def norm(self, terms: Sequence[tuple[float, Real]]) -> float: ...
    def set_propagator(self, plane: int, propagator: FactoredPropagator) -> None: ...
    def collide(self, state: Real, fields: Complex) -> None: ...


class KernelModule(Protocol):
    LANES: int
    Kernels: type[Kernels]


def available_instruction_sets() -> list[str]:
    """Those that this processor can run, the fastest last."""
    return list(import_module(f"{__package__}._processor").instruction_sets())


def chosen_instruction_set() -> str:
    available = available_instruction_sets()
    name = os.environ.get(OVERRIDE) or available[-1]
    if name not in available:
        raise InputError(f"{OVERRIDE}={name!r} cannot run here; choose from {', '.join(available)}")
    return name


def load_kernels(instruction_set: str) -> KernelModule:
    return cast(KernelModule, import_module(f"{__package__}._kernels_{instruction_set}"))
