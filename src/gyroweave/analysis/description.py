"""Reads the files that describe a run: its grids, its equilibrium and its input."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gyroweave.case import INPUT_FILE, Case, syntax
from gyroweave.case.keys import COSINE_HARMONICS, KEYS, SINE_HARMONICS
from gyroweave.errors import InputError
from gyroweave.model.arrays import Real
from gyroweave.storage.startup import read_resolved_input

GRIDS_FILE, EQUILIBRIUM_FILE = "out.cgyro.grids", "out.cgyro.equilibrium"

# Fortran drops the E from an exponent of three digits.
_BARE_EXPONENT = re.compile(rb"(?<=\d)(?=[+-]\d{3}$)")
_SURFACE = (
    *("RMIN", "RMAJ", "q", "S", "SHIFT", "KAPPA", "S_KAPPA", "DELTA", "S_DELTA", "ZETA", "S_ZETA"),
    *("ZMAG", "DZMAG"),
    *(f"SHAPE_{s}SIN{m}" for m in SINE_HARMONICS for s in ("", "S_")),
    *(f"SHAPE_{s}COS{m}" for m in COSINE_HARMONICS for s in ("", "S_")),
    *("rho", "KY", "BETAE_UNIT", "beta_star", "LAMBDA_STAR", "GAMMA_E", "GAMMA_P", "MACH"),
)
_REFERENCES = (
    *("minor_radius", "b_unit", "toroidal_field", "reference_density", "reference_temperature"),
    *("sound_speed", "reference_mass", "rho_star", "gyro_bohm_particle_flux"),
    *("gyro_bohm_energy_flux", "gyro_bohm_momentum_flux"),
)
SPECIES_KEYS = ("Z", "MASS", "DENS", "TEMP", "DLNNDR", "DLNTDR")


def _number(word: bytes) -> float:
    try:
        return float(word)
    except ValueError:
        with suppress(ValueError):
            return float(_BARE_EXPONENT.sub(b"E", word))
    return math.nan  # such as the asterisks of a field that is too narrow


def read_rows(path: Path) -> list[list[float]]:
    """The numbers on each line. A last line that is still being written is left out."""
    return [[*map(_number, line.split())] for line in path.read_bytes().split(b"\n")[:-1]]


def read_numbers(path: Path) -> Real:
    return np.array([*map(_number, path.read_bytes().split())])


@dataclass(frozen=True)
class Grids:
    n_species: int
    n_field: int
    n_global: int
    box_length: float  # over ρ
    p: Real
    theta: Real
    theta_plot: int
    energy: Real
    pitch: Real
    ballooning_angle: Real
    ky: Real
    real_bytes: int
    has_references: bool  # false in the layout of CGYRO's gadev branch

    @classmethod
    def read(cls, folder: Path) -> "Grids":
        values = read_numbers(folder / GRIDS_FILE)
        damaged = InputError(f"{folder / GRIDS_FILE}: is cut short or damaged")
        if values.size < 11 or np.isnan(values).any() or not (values[:8] >= 1).all():
            raise damaged
        if np.abs(np.delete(values[:11], 8)).max() > 1e9:
            raise damaged
        n_toroidal, n_species, n_field, n_radial, n_theta, n_energy, n_xi, box = map(
            int, values[:8]
        )
        counts = [11, n_radial, n_theta, n_energy, n_xi, n_theta * (n_radial // box), n_toroidal]
        theta_plot = int(values[10])
        if values.size < sum(counts) or n_field > 3 or not 1 <= theta_plot <= n_theta:
            raise damaged
        _, p, theta, energy, pitch, angle, ky, rest = np.split(values, np.cumsum(counts))
        flags = rest[n_toroidal + 2 * (n_radial // 2) :]  # after the shapes of the dissipation
        return cls(
            n_species=n_species,
            n_field=n_field,
            n_global=int(values[9]),
            box_length=float(values[8]),
            p=p,
            theta=theta,
            theta_plot=theta_plot,
            energy=energy,
            pitch=pitch,
            ballooning_angle=angle,
            ky=ky,
            real_bytes=8 if flags.size and flags[0] == 1 else 4,
            has_references=flags.size < 2,
        )


@dataclass(frozen=True)
class Equilibrium:
    scalars: dict[str, float]  # names in capitals are keys of the input
    species: Real  # (species, quantity): those of SPECIES_KEYS, and then the collision rate

    @classmethod
    def read(cls, folder: Path, grids: Grids) -> "Equilibrium":
        values = read_numbers(folder / EQUILIBRIUM_FILE)
        names = _SURFACE + _REFERENCES * grids.has_references
        species = values[len(names) :][: 7 * grids.n_species]
        if species.size < 7 * grids.n_species:
            raise InputError(
                f"{folder / EQUILIBRIUM_FILE}: is cut short, or from a CGYRO before 2024"
            )
        return cls(dict(zip(names, values.tolist(), strict=False)), species.reshape(-1, 7))

    def keys(self) -> dict[str, float]:
        """The values that were used, after profiles and scaling."""
        keys = {name: value for name, value in self.scalars.items() if name in KEYS}
        for number, row in enumerate(self.species.tolist(), start=1):
            keys |= {f"{stem}_{number}": v for stem, v in zip(SPECIES_KEYS, row, strict=False)}
        electrons = self.species[self.species[:, 0] < 0, -1].tolist()
        return keys | {"Q": abs(self.scalars["q"])} | dict(zip(["NU_EE"], electrons, strict=False))


def resolved_keys(folder: Path, equilibrium: Equilibrium) -> dict[str, float]:
    """As the last launch had them. The input file is a last resort, since it may have changed."""
    keys: dict[str, float] = {}
    for name, text in read_resolved_input(folder).items():
        if name in KEYS:
            with suppress(InputError):
                keys[name] = syntax.parse_setting(KEYS[name], text).value
        elif re.fullmatch(r"[A-Z][A-Z0-9_]{0,40}", name):  # of another version of CGYRO
            keys[name] = _number(text.encode())
    if not keys:
        with suppress(InputError):
            keys = dict(Case.read(folder / INPUT_FILE))
    if keys.get("PROFILE_MODEL") != 1:
        keys |= equilibrium.keys()
    return keys
