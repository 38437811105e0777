"""From radial profiles to the local parameters of one flux surface.

Derived profiles are formed on the file's grid, each is interpolated by a spline of its own, and
only then are they normalised. That order and the rounded constants are CGYRO's, and both show in
the ninth digit.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gyroweave.case import syntax
from gyroweave.case.effects import Values, has_adiabatic_electrons, has_given_charge
from gyroweave.case.gacode import SHAPE_TAGS, ProfileFile, Real
from gyroweave.case.keys import KEYS
from gyroweave.case.syntax import Remark

_Mask = NDArray[np.bool_]

_DEUTERON = 3.34358  # 1e-27 kg
_KEV = 1602.2  # 1e-19 J
_CHARGE = 1.6022  # 1e-19 C
_COLLISION_FACTOR = (1e9 * math.sqrt(2) * math.pi * _CHARGE**4) / (
    (4 * math.pi * 8.8542) ** 2 * math.sqrt(_DEUTERON) * _KEV**1.5
)
_GEOMETRY_TAGS = ["rho", "rmin", "rmaj", "zmag", "q", "kappa", "delta", "zeta", *SHAPE_TAGS]
_HINTS = {
    "DENS_1": "; with QUASINEUTRAL_FLAG=1 it is what the other ions leave of the charge",
    "Z_EFF": "; give a z_eff block, or use Z_EFF_METHOD=2",
}


@dataclass(frozen=True)
class PhysicalUnits:
    """What one unit of each normalised quantity is, on the simulated surface."""

    minor_radius: float  # m
    b_unit: float  # T, signed
    density: float  # 1e19/m³
    temperature: float  # keV
    sound_speed: float  # m/s
    mass: float  # 1e-27 kg
    rho_star: float  # ρ_s/a, signed like b_unit
    particle_flux: float  # 1e19/(m² s)
    energy_flux: float  # MW/m²
    momentum_flux: float  # N/m

    def describe(self) -> dict[str, str]:
        return {
            "profiles": (
                f"a = {self.minor_radius:.4g} m, B_unit = {self.b_unit:.4g} T, "
                f"n_e = {self.density:.4g}e19/m^3, T_e = {self.temperature:.4g} keV"
            ),
            "units": (
                f"a/c_s = {self.minor_radius / self.sound_speed:.4g} s, "
                f"rho_s/a = {self.rho_star:.4g}"
            ),
            "gyro-Bohm": (
                f"particles {1e19 * self.particle_flux:.4g} /m^2/s, energy "
                f"{self.energy_flux:.4g} MW/m^2, momentum {self.momentum_flux:.4g} N/m"
            ),
        }


@dataclass(frozen=True, eq=False)
class FourierShape:
    """(harmonic, 4): the cosine and sine coefficients of R, then of Z. Row 0 counts half."""

    coefficients: Real  # over a
    derivatives: Real  # d/dr


@dataclass(frozen=True)
class DroppedIon:
    """An ion of the profiles that the case does not use. Its figures are over the electrons'."""

    number: int
    charge: float
    density: float
    pressure: float


@dataclass(frozen=True)
class LocalProfile:
    values: Mapping[str, float]  # by input key, with the scale factors applied
    units: PhysicalUnits
    notices: list[str]
    dropped_ions: list[DroppedIon]

    def flaws(self) -> Iterator[str]:
        """The values that a local input could not have either."""
        if not self.units.density > 0 or not self.units.temperature > 0:
            yield "an electron density or temperature that is not above 0; the spline overshoots"
            return
        for name, value in self.values.items():
            if not abs(value) < syntax.LARGEST_REAL:
                yield f"{name}={value:g}, which must be finite"
            elif not KEYS[name].allowed.accepts(value):
                hint = _HINTS.get(name, "")
                yield f"{name}={value:g}, which must be {KEYS[name].allowed.description}{hint}"


class Radius:
    """One radius of a profile file: differentiation on the file's grid, and interpolation."""

    def __init__(self, file: ProfileFile, r_over_a: float) -> None:
        self.r = file["rmin"]
        self.a = float(self.r[-1])
        self._weights = spline_weights(self.r / self.a, r_over_a)

    def derivative(self, profile: Real) -> Real:
        """That of the parabola through each point and its neighbours."""
        return np.asarray(np.gradient(profile, self.r, axis=0, edge_order=2))

    def interpolate(self, profiles: Real) -> Real:
        return np.asarray(np.tensordot(self._weights, profiles, 1))

    def value(self, profile: Real) -> np.float64:
        """A NumPy number, so that a zero or an overflow gives a value to refuse, not an error."""
        return np.float64(self.interpolate(profile))


def spline_weights(nodes: Real, x: float) -> Real:
    """The weights w for which w·f is the natural cubic spline through f, at x.

    All profiles share their nodes, so this is one solve; and importing scipy.interpolate would
    take longer than many runs.
    """
    from scipy.linalg import solve_banded

    widths = np.diff(nodes)
    left = min(max(int(np.searchsorted(nodes, x)) - 1, 0), nodes.size - 2)
    fraction = (x - nodes[left]) / widths[left]
    linear = np.zeros(nodes.size)
    linear[left : left + 2] = 1 - fraction, fraction
    on_curvature = (linear**3 - linear) * widths[left] ** 2 / 6
    # The inner curvatures are T⁻¹ times the jumps in slope, with T symmetric and tridiagonal.
    bands = np.array([widths[:-1], 2 * (widths[:-1] + widths[1:]), widths[1:]]) / 6
    on_jumps = np.pad(solve_banded((1, 1), bands, on_curvature[1:-1], check_finite=False), 1)
    return np.asarray(linear + np.diff(np.pad(np.diff(on_jumps) / widths, 1)))


def ions_in_use(values: Values) -> int:
    return int(values["N_SPECIES"]) - 1 + has_adiabatic_electrons(values)


def check_profiles(file: ProfileFile, values: Values) -> None:
    """Refuse profiles that cannot be those of a plasma, as far as this case uses them."""
    tags = ["torfluxa", "masse", "mass", "z", *_GEOMETRY_TAGS, "w0", "ne", "te", "ni", "ti"]
    if has_given_charge(values):
        tags.append("z_eff")
    used = {tag: file[tag] for tag in tags}
    used |= {tag: used[tag][..., : ions_in_use(values)] for tag in ("mass", "z", "ni", "ti")}

    def enforce(*rules: tuple[str, _Mask, str]) -> None:
        problems = []
        for tag, holds, rule in rules:
            if not holds.all():
                first = np.unravel_index(holds.argmin(), holds.shape)
                place = file.place(tag, int(first[0]))
                problems.append(f"{place}: {tag} is {used[tag][first]:g}, but must {rule}")
        if problems:
            raise syntax.refusal(problems)

    def rises(tag: str) -> _Mask:
        return np.append(used[tag][0] >= 0, np.diff(used[tag]) > 1e-12 * used[tag][-1])

    finite = f"be finite, and below {syntax.LARGEST_REAL:g} in size"
    enforce(*((tag, np.abs(table) < syntax.LARGEST_REAL, finite) for tag, table in used.items()))
    positive = ("masse", "mass", "z", "kappa", "ne", "te")
    enforce(
        ("torfluxa", used["torfluxa"] != 0, "not be 0"),
        *((tag, rises(tag), "rise from row to row, from 0 or above") for tag in ("rho", "rmin")),
        ("rmaj", used["rmaj"] > used["rmin"], "be above rmin"),
        ("q", used["q"] * np.sign(used["q"][0]) > 0, "keep one sign, and not be 0"),
        *((tag, used[tag] > 0, "be above 0") for tag in positive),
    )


def mismatches(file: ProfileFile, values: Values) -> Iterator[Remark]:
    """What the case asks of the file, and the file does not have."""
    if (ions := ions_in_use(values)) > file.n_ions:
        most = file.n_ions + values["N_SPECIES"] - ions
        lack = f"needs {ions} ions, but {file.source} has nion={file.n_ions}"
        yield Remark(f"{lack}; it must be at most {most}", key="N_SPECIES")
    innermost = file["rmin"][0] / file["rmin"][-1]
    if not innermost <= values["RMIN"] <= 1:
        span = f"which covers r/a from {innermost:.8g} to 1"
        yield Remark(f"is outside the radial range of {file.source}, {span}", key="RMIN")


def local_profile(file: ProfileFile, values: Values) -> LocalProfile:
    """The results may be out of range, or even NaN: see `LocalProfile.flaws`."""
    with np.errstate(all="ignore"):
        radius = Radius(file, values["RMIN"])
        b_unit = np.gradient(file["torfluxa"] * file["rho"] ** 2, radius.r**2 / 2, edge_order=2)
        gaussian_speed = np.sqrt(1.6022e-12 * 1e3 * file["te"] / 3.34358e-24)
        rho_s = 1e-2 * gaussian_speed * 3.34358e-24 * 2.9979e10 / (4.8032e-10 * 1e4 * b_unit)
        units = _units(radius.a, *map(radius.value, (b_unit, file["ne"], file["te"])))
        species = _Species(file, values, radius, rho_s)
        local = dict(_surface(file, radius)) | _rotation(file, values, radius, units)
        local |= _electron_scales(file, values, units, radius.value(rho_s))
        local |= species.keys() | species.curvature_keys(_electron_beta(units))
        if has_given_charge(values):
            local["Z_EFF"] = radius.value(file["z_eff"])
        dropped = list(_dropped_ions(file, values, radius))
    floats = {name: float(x) + 0.0 for name, x in local.items()}
    return LocalProfile(floats, units, species.notices, dropped)


def _dropped_ions(file: ProfileFile, values: Values, radius: Radius) -> Iterator[DroppedIon]:
    for ion in range(ions_in_use(values), file.n_ions):
        density = file["ni"][:, ion] / file["ne"]
        shares = (density, density * file["ti"][:, ion] / file["te"])
        yield DroppedIon(ion + 1, float(file["z"][ion]), *map(float, map(radius.value, shares)))


def fourier_shape(file: ProfileFile, table: Real, r_over_a: float) -> FourierShape:
    with np.errstate(all="ignore"):
        radius = Radius(file, r_over_a)
        return FourierShape(*map(radius.interpolate, (table / radius.a, radius.derivative(table))))


def _units(a: float, b_unit: np.float64, n_e: np.float64, t_e: np.float64) -> PhysicalUnits:
    speed = 1e4 * np.sqrt(_KEV * t_e / _DEUTERON)
    rho = 1e-4 * np.sqrt(_KEV * _DEUTERON * t_e) / (_CHARGE * b_unit * a)
    particles = n_e * speed * rho**2
    fluxes = (particles, 1e-6 * _KEV * t_e * particles, _KEV * n_e * t_e * a * rho**2)
    return PhysicalUnits(*map(float, (a, b_unit, n_e, t_e, speed, _DEUTERON, rho, *fluxes)))


def _surface(file: ProfileFile, radius: Radius) -> Iterator[tuple[str, float]]:
    def shear(profile: Real) -> Real:
        return radius.r * radius.derivative(profile)

    field_sign = math.copysign(1, file["torfluxa"][0])
    yield "BTCCW", -field_sign
    yield "IPCCW", -field_sign * math.copysign(1, file["q"][0])
    profiles = {
        "RMAJ": file["rmaj"] / radius.a,
        "Q": np.abs(file["q"]),
        "S": shear(np.log(np.abs(file["q"]))),
        "SHIFT": radius.derivative(file["rmaj"]),
        "KAPPA": file["kappa"],
        "S_KAPPA": shear(file["kappa"]) / file["kappa"],
        "ZMAG": file["zmag"] / radius.a,
        "DZMAG": radius.derivative(file["zmag"]),
    }
    for tag in ("delta", "zeta", *SHAPE_TAGS):
        family, bar, name = tag.upper().rpartition("_")
        profiles |= {tag.upper(): file[tag], f"{family}{bar}S_{name}": shear(file[tag])}
    yield from ((name, radius.value(profile)) for name, profile in profiles.items())


def _rotation(
    file: ProfileFile, values: Values, radius: Radius, units: PhysicalUnits
) -> dict[str, float]:
    slope = radius.a * radius.derivative(file["w0"])
    speeds = {
        "MACH": file["rmaj"] * file["w0"],
        "GAMMA_E": -radius.r / file["q"] * slope,
        "GAMMA_P": -file["rmaj"] * slope,
    }
    return {
        name: values[f"{name}_SCALE"] * radius.value(speed) / units.sound_speed
        for name, speed in speeds.items()
    }


def _electron_beta(units: PhysicalUnits) -> np.float64:
    return 4.027e-3 * units.density * units.temperature / np.float64(units.b_unit) ** 2


def _electron_scales(
    file: ProfileFile, values: Values, units: PhysicalUnits, rho_s: np.float64
) -> dict[str, float]:
    n_e, t_e = np.float64(units.density), np.float64(units.temperature)
    coulomb_logarithm = 24 - np.log(np.sqrt(1e13 * n_e) / (1e3 * t_e))
    rate = _COLLISION_FACTOR * coulomb_logarithm * n_e / (np.sqrt(file["masse"][0] / 2) * t_e**1.5)
    unscaled = {
        "BETAE_UNIT": _electron_beta(units),
        "LAMBDA_STAR": 7.434 * np.sqrt(1e3 * t_e / (1e13 * n_e)) / rho_s,
        "NU_EE": rate * units.minor_radius / units.sound_speed,
    }
    return {name: values[f"{name}_SCALE"] * value for name, value in unscaled.items()}


class _Species:
    """The ions in use and then the electrons, adiabatic or not, at one radius."""

    def __init__(self, file: ProfileFile, values: Values, radius: Radius, rho_s: Real) -> None:
        self._values = values
        self.notices: list[str] = []
        ions = slice(ions_in_use(values))
        charge = np.append(file["z"][ions], -1)
        n, t = (np.column_stack([file[f"{x}i"][:, ions], file[f"{x}e"]]) for x in "nt")
        is_sound = (n > 0) & (t > 0)
        for ion in np.flatnonzero(~is_sound.all(axis=0)):
            row = int(is_sound[:, ion].argmin())
            place = file.place("ni" if n[row, ion] <= 0 else "ti", row)
            self.notices.append(
                f"{place}: the density or temperature of ion {ion + 1} is not above 0 here, so "
                "its gradients are taken as 0 at every radius, as in CGYRO"
            )
        has_slope = is_sound.all(axis=0)
        g_n, g_t = (-radius.derivative(np.log(np.where(has_slope, f, 1))) for f in (n, t))

        def curvature(f: Real, g: Real) -> Real:
            return np.asarray(rho_s[:, None] * radius.derivative(f * g) / f)

        k_n, k_t = (np.where(has_slope, curvature(f, g), 0) for f, g in ((n, g_n), (t, g_t)))
        if values["QUASINEUTRAL_FLAG"] == 1:
            n[:, 0] = -n[:, 1:] @ charge[1:] / charge[0]
            g_n[:, 0] = -(n * g_n)[:, 1:] @ charge[1:] / (charge[0] * n[:, 0])
            k_n[:, 0] = curvature(n, g_n)[:, 0]

        density, temperature = radius.interpolate(n), radius.interpolate(t)
        self._local = {
            "Z": charge,
            "MASS": np.append(file["mass"][ions], file["masse"]) / 2,
            "DENS": density / density[-1],
            "TEMP": temperature / temperature[-1],
            "DLNNDR": radius.interpolate(radius.a * g_n),
            "DLNTDR": radius.interpolate(radius.a * g_t),
        }
        self._curvatures = radius.interpolate(radius.a * k_n), radius.interpolate(radius.a * k_t)
        self._rho_star = radius.value(rho_s) / radius.a

    def keys(self) -> dict[str, float]:
        local = self._by_key(self._local)
        for name in local:
            stem, _, number = name.rpartition("_")
            if stem.startswith("DLN"):
                local[name] *= self._values[f"{stem}_SCALE_{number}"]
        if has_adiabatic_electrons(self._values):
            local |= {f"{stem}_AE": row[-1] for stem, row in self._local.items() if stem != "Z"}
        return local

    def curvature_keys(self, beta: float) -> dict[str, float]:
        """These ignore the scale factors."""
        (k_n, k_t), rho = self._curvatures, self._rho_star
        g_n, g_t = self._local["DLNNDR"], self._local["DLNTDR"]
        pressure = self._local["DENS"] * self._local["TEMP"]
        local = self._by_key(
            {
                "SDLNNDR": k_n + rho * (g_n**2 - g_n * g_t + 1.5 * g_t**2),
                "SDLNTDR": k_t + rho * g_t**2,
            }
        )
        local["SBETA"] = beta * (pressure @ (k_n + k_t - 2 * rho * g_n * g_t))
        return local if self._values["GLOBAL_FLAG"] == 1 else dict.fromkeys(local, 0.0)

    def _by_key(self, rows: Mapping[str, Real]) -> dict[str, float]:
        kinetic = range(int(self._values["N_SPECIES"]))
        return {f"{stem}_{i + 1}": row[i] for i in kinetic for stem, row in rows.items()}
