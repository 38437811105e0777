"""Physics that CGYRO's defaults leave out, where it would change the answer."""

from collections.abc import Iterator

from gyroweave.case.case import Case
from gyroweave.case.syntax import Remark

# At a pressure gradient of α = 0.18, the Cyclone ITG grows a tenth slower than without A∥.
_ALPHA_FOR_A_PARALLEL, _BETA_FOR_A_PARALLEL, _BETA_FOR_B_PARALLEL = 0.1, 0.003, 0.02
_TYPICAL_DEBYE_LENGTH = 1 / 60  # over ρ_s: about the electrons' gyroradius
_SHIELDED = 0.15  # ky λ_D, at which shielding adds 2% to the plasma's response
_SONIC = 0.5  # the energy of a species' rotation over its temperature
_NOTABLE_SHARE = 0.05  # of the electrons' charge or pressure, or of Z_eff


def omitted_physics(case: Case) -> list[str]:
    checks = (_magnetic_fields, _debye_shielding, _centrifugal_force, _dropped_ions)
    return [case.locate(remark) for check in checks for remark in check(case)]


def shielding_threshold(case: Case) -> float | None:
    """The ky ρ from which Debye shielding matters. None if the case has it."""
    if case["LAMBDA_STAR"] != 0:
        return None
    if case["PROFILE_MODEL"] == 1:
        return _SHIELDED / _TYPICAL_DEBYE_LENGTH
    return _SHIELDED / abs(case.replace(LAMBDA_STAR_SCALE=1)["LAMBDA_STAR"])


def _magnetic_fields(case: Case) -> Iterator[Remark]:
    if case.adiabatic_electrons:
        return
    stems = ("Z", "DENS", "TEMP", "DLNNDR", "DLNTDR")
    species = list(zip(*map(case.per_species, stems), strict=True))
    electrons = next(n * t for z, n, t, _, _ in species if z < 0)
    gradient = sum(n * t * (of_n + of_t) for _, n, t, of_n, of_t in species) / electrons
    beta = case["BETAE_UNIT"]
    alpha = case["Q"] ** 2 * case["RMAJ"] * beta * abs(gradient)
    fields = 3 if beta > _BETA_FOR_B_PARALLEL / 4 else 2
    if case["N_FIELD"] == 1 and (alpha > _ALPHA_FOR_A_PARALLEL or beta > _BETA_FOR_A_PARALLEL):
        yield Remark(
            f"leaves out the magnetic fluctuations, which matter at beta_e = {beta:.2%} and "
            f"alpha_MHD = {alpha:.2g}: there are no ballooning, Alfven or microtearing modes "
            f"without them; use N_FIELD={fields}",
            key="N_FIELD",
        )
    elif case["N_FIELD"] == 2 and beta > _BETA_FOR_B_PARALLEL:
        yield Remark(
            f"leaves out B_parallel, which drives ballooning modes at beta_e = {beta:.2%}; use "
            "N_FIELD=3",
            key="N_FIELD",
        )


def _debye_shielding(case: Case) -> Iterator[Remark]:
    highest = abs(case["KY"]) * max(1, case.grid.n_toroidal - 1)
    if highest < 1 or (limit := shielding_threshold(case)) is None or highest < limit:
        return
    key, advice = ("LAMBDA_STAR_SCALE", "use LAMBDA_STAR_SCALE=1")
    if case["PROFILE_MODEL"] == 1:
        key, advice = ("LAMBDA_STAR", "set it to the Debye length over rho_s")
    yield Remark(
        f"leaves out Debye shielding, which weakens modes above ky rho = {limit:.2g}, and this "
        f"case reaches {highest:.3g}; {advice}",
        key=key,
    )


def _centrifugal_force(case: Case) -> Iterator[Remark]:
    masses, temperatures = map(case.per_species, ("MASS", "TEMP"))
    energies = [m * case["MACH"] ** 2 / (2 * t) for m, t in zip(masses, temperatures, strict=True)]
    if case["ROTATION_MODEL"] == 1 and (largest := max(energies)) > _SONIC:
        yield Remark(
            f"leaves out the centrifugal force, though species {energies.index(largest) + 1} "
            f"rotates at {(2 * largest) ** 0.5:.2g} times its thermal speed; use ROTATION_MODEL=2",
            key="ROTATION_MODEL",
        )


def _dropped_ions(case: Case) -> Iterator[Remark]:
    notable = [
        ion
        for ion in case.dropped_ions
        if max(ion.charge**2 * ion.density, ion.pressure) > _NOTABLE_SHARE
    ]
    if not notable:
        return
    described = ", and ".join(
        f"ion {ion.number} (Z={ion.charge:g}), with {ion.charge * ion.density:.1%} of the "
        f"electrons' charge and {ion.pressure:.1%} of their pressure"
        for ion in notable
    )
    needed = notable[-1].number + (not case.adiabatic_electrons)
    yield Remark(f"leaves out of the profiles {described}; use N_SPECIES={needed}", key="N_SPECIES")
