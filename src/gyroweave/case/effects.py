"""Which keys have no effect in a given case, and which ask for physics that we do not have."""

from collections.abc import Iterator, Mapping

from gyroweave.case.keys import KEYS, Key
from gyroweave.case.syntax import Remark

Values = Mapping[str, float]

SHEAR_THRESHOLD = 1e-10  # a smaller GAMMA_E counts as zero


def has_adiabatic_electrons(values: Values) -> bool:
    return values["AE_FLAG"] == 1 or values["N_SPECIES"] == 1


def _with_prefix(*prefixes: str) -> list[str]:
    return [name for name in KEYS if name.startswith(prefixes)]


_PARALLEL_HINTS = [
    "TOROIDALS_PER_PROC",
    "MPI_RANK_ORDER",
    "GPU_BIGMEM_FLAG",
    *_with_prefix("MPIIO"),
]
_PRECISION_HINTS = ["COLLISION_PRECISION_MODE", "UPWIND_SINGLE_FLAG", "NL_SINGLE_FLAG"]
_PROFILE_FACTORS = [
    *_with_prefix("DLNNDR_SCALE", "DLNTDR_SCALE"),
    *("QUASINEUTRAL_FLAG", "LAMBDA_STAR_SCALE", "GAMMA_E_SCALE", "GAMMA_P_SCALE", "MACH_SCALE"),
    *("BETAE_UNIT_SCALE", "NU_EE_SCALE"),
]
_CURVATURE = _with_prefix("SDLN", "SBETA")
_ADIABATIC = [name for name in KEYS if name.endswith("_AE")]
_SHAPE = [
    *("SHIFT", "KAPPA", "S_KAPPA", "DELTA", "S_DELTA", "ZETA", "S_ZETA", "ZMAG", "DZMAG"),
    *_with_prefix("SHAPE_"),
]
_ASYMMETRY = ["ZMAG", "DZMAG", *_with_prefix("SHAPE_COS", "SHAPE_S_COS")]
_MODELS_THAT_USE = {
    "COLLISION_MOM_RESTORE": (2, 4),
    "COLLISION_ION_MODEL": (2, 4),
    "COLLISION_ENE_RESTORE": (4,),
    "COLLISION_ENE_DIFFUSION": (4,),
    "COLLISION_KPERP": (4,),
    "COLLISION_FIELD_MODEL": (1, 2, 4, 6, 7),
    "COLLISION_FIELD_MAX_L": (6, 7),
    "COLLISION_TEST_MAX_L": (6, 7),
    "Z_EFF": (1, 5),
    "Z_EFF_METHOD": (1, 5),
}


def inactive_keys(values: Values) -> dict[str, str]:
    """For each key whose value does not matter in this case, the end of "has no effect ..."."""
    model = values["COLLISION_MODEL"]
    nonlinear = values["NONLINEAR_FLAG"] != 0
    single_mode = values["N_TOROIDAL"] == 1

    def unused_species(key: Key) -> bool:
        return key.species is not None and key.species > values["N_SPECIES"]

    conditions = [
        (True, _PARALLEL_HINTS, "here: it tunes CGYRO's parallel layout"),
        (True, _PRECISION_HINTS, "here: the run stays in double precision"),
        (
            True,
            [key.name for key in KEYS.values() if unused_species(key)],
            f"with N_SPECIES={values['N_SPECIES']}",
        ),
        (
            True,
            [name for name, models in _MODELS_THAT_USE.items() if model not in models],
            f"with COLLISION_MODEL={model}",
        ),
        (values["Z_EFF_METHOD"] != 1, ["Z_EFF"], "unless Z_EFF_METHOD=1"),
        (values["PROFILE_MODEL"] == 1, _PROFILE_FACTORS, "with PROFILE_MODEL=1"),
        (not nonlinear, ["GAMMA_E", "GLOBAL_FLAG", "ZF_SCALE"], "in a linear run, as in CGYRO"),
        (not (nonlinear and values["GLOBAL_FLAG"]), _CURVATURE, "without profile curvature"),
        (True, ["SHEAR_METHOD", "N_WAVE", "NU_GLOBAL"], "without flow or profile shear"),
        (not has_adiabatic_electrons(values), _ADIABATIC, "with kinetic electrons"),
        (values["EQUILIBRIUM_MODEL"] == 1, _SHAPE, "in s-alpha geometry"),
        (values["UDSYMMETRY_FLAG"] == 1, _ASYMMETRY, "with UDSYMMETRY_FLAG=1"),
        (values["STREAM_TERM"] == 0, ["STREAM_FACTOR"], "with STREAM_TERM=0"),
        (single_mode, ["AMP0"], "with N_TOROIDAL=1"),
        (not single_mode, ["H_PRINT_FLAG", "FREQ_TOL"], "unless N_TOROIDAL=1"),
    ]
    reasons: dict[str, str] = {}
    for holds, names, reason in conditions:
        if holds:
            for name in names:
                reasons.setdefault(name, reason)
    return reasons


def unsupported_physics(values: Values) -> Iterator[Remark]:
    requests = [
        ("PROFILE_MODEL", values["PROFILE_MODEL"] == 2, "experimental profiles", "1"),
        ("EQUILIBRIUM_MODEL", values["EQUILIBRIUM_MODEL"] == 3, "a Fourier surface", "1 or 2"),
        ("COLLISION_TEST_MODE", values["COLLISION_TEST_MODE"] != 0, "a developer's test", "0"),
    ]
    for name, requested, physics, supported in requests:
        if requested:
            message = f"asks for {physics}, which gyroweave does not support; use {supported}"
            yield Remark(message, key=name)
