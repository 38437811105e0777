"""`Case`: the validated, frozen content of one `input.cgyro`."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from gyroweave.case import consistency, effects, syntax
from gyroweave.case.keys import KEYS
from gyroweave.case.syntax import Remark, Setting
from gyroweave.errors import InputError

INPUT_FILE = "input.cgyro"


@dataclass(frozen=True)
class Grid:
    """The sizes of the six dimensions."""

    n_toroidal: int
    n_radial: int
    n_theta: int
    n_species: int
    n_energy: int
    n_xi: int

    @property
    def n_modes(self) -> int:
        return self.n_toroidal * self.n_radial

    @property
    def n_velocity(self) -> int:
        """Velocity points of all species together."""
        return self.n_species * self.n_energy * self.n_xi

    @property
    def unknowns(self) -> int:
        return self.n_modes * self.n_theta * self.n_velocity

    @property
    def state_bytes(self) -> int:
        return 16 * self.unknowns


class Case(Mapping[str, float]):
    """The value of every input key, such as `case["KY"]`. Only valid cases can be made."""

    def __init__(
        self, settings: Mapping[str, Setting], source: str, remarks: Iterable[Remark] = ()
    ) -> None:
        """Use `read`, `parse` or `from_keys`."""
        self._settings = dict(settings)
        self._source = source
        self._values = {
            name: settings[name].value if name in settings else key.default
            for name, key in KEYS.items()
        }
        inactive = effects.inactive_keys(self._values)
        unsupported = {remark.key: remark for remark in effects.unsupported_physics(self._values)}
        out_of_range = {remark.key: remark for remark in self._out_of_range(inactive)}
        self._refuse((out_of_range | unsupported).values())
        self._refuse(consistency.contradictions(self._values))
        self._notices = [
            *remarks,
            *consistency.likely_mistakes(self._values),
            *self._without_effect(inactive),
        ]

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Case":
        """Read an input file, or the `input.cgyro` in a folder."""
        path = Path(path)
        if os.path.isdir(path):  # noqa: PTH112 - unlike Path.is_dir, this never raises
            path /= INPUT_FILE
        return cls.parse(syntax.read_text(path), source=str(path))

    @classmethod
    def parse(cls, text: str, source: str = INPUT_FILE) -> "Case":
        """Read the text of an input file; `source` names it in messages."""
        parsed = syntax.parse_text(text)
        if parsed.problems:
            raise InputError(_listing([f"{source}:{p.line}: {p.message}" for p in parsed.problems]))
        if not parsed.settings:
            raise InputError(f"{source}: has no settings; `gyroweave new` writes an example")
        return cls(parsed.settings, source, parsed.notices)

    @classmethod
    def from_keys(cls, **values: float) -> "Case":
        """A case with these values, and the defaults for all other keys."""
        return cls(_as_settings(values), source="case")

    def replace(self, **values: float) -> "Case":
        """A copy with some values changed, checked like any other case."""
        return Case(self._settings | _as_settings(values), self._source)

    def __getitem__(self, name: str) -> float:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __hash__(self) -> int:
        return hash(tuple(self._values.values()))

    def __repr__(self) -> str:
        given = ", ".join(f"{name}={self[name]}" for name in self._settings)
        return f"Case.from_keys({given})"

    def integer(self, name: str) -> int:
        return int(self[name])

    def per_species(self, stem: str) -> list[float]:
        """The values of STEM_1, STEM_2, ... for the species in use."""
        return [self[f"{stem}_{i + 1}"] for i in range(self.integer("N_SPECIES"))]

    def spelling(self, name: str) -> str:
        """The value as the user wrote it, or else the default."""
        return self._settings[name].text if name in self._settings else KEYS[name].default_text

    @property
    def source(self) -> str:
        return self._source

    @property
    def notices(self) -> list[str]:
        """What the user should know but need not mend, such as keys that have no effect."""
        return [self.locate(remark) for remark in self._notices]

    @property
    def grid(self) -> Grid:
        names = ("N_TOROIDAL", "N_RADIAL", "N_THETA", "N_SPECIES", "N_ENERGY", "N_XI")
        return Grid(*map(self.integer, names))

    @property
    def steps(self) -> int:
        """The number of steps in MAX_TIME."""
        return consistency.count_steps(self["MAX_TIME"], self["DELTA_T"])

    @property
    def nonlinear(self) -> bool:
        return self["NONLINEAR_FLAG"] == 1

    @property
    def adiabatic_electrons(self) -> bool:
        return effects.has_adiabatic_electrons(self._values)

    def locate(self, remark: Remark) -> str:
        """The remark, led by the file, the line and the setting that it is about."""
        line, subject = remark.line, ""
        if remark.key is not None:
            given = self._settings.get(remark.key)
            line = given.line if given else None
            subject = f"{remark.key}={self.spelling(remark.key)} "
            subject += "" if given else "(the default, as it is not set) "
        place = self._source if line is None else f"{self._source}:{line}"
        return f"{place}: {subject}{remark.message}"

    def _out_of_range(self, inactive: Mapping[str, str]) -> Iterator[Remark]:
        # A profile file would supply the species, so their absence is not the cause to report.
        species_given = self["PROFILE_MODEL"] == 1
        for name, key in KEYS.items():
            matters = name not in inactive and (species_given or key.species is None)
            if matters and not key.allowed.accepts(self[name]):
                yield Remark(f"must be {key.allowed.description}", key=name)

    def _without_effect(self, inactive: Mapping[str, str]) -> Iterator[Remark]:
        for name in self._settings:
            if name in inactive and self[name] != KEYS[name].default:
                yield Remark(f"has no effect {inactive[name]}", key=name)

    def _refuse(self, problems: Iterable[Remark]) -> None:
        if messages := [self.locate(problem) for problem in problems]:
            raise InputError(_listing(messages))


def _as_settings(values: Mapping[str, float]) -> dict[str, Setting]:
    keys = [(syntax.find_key(name), value) for name, value in values.items()]
    return {
        key.name: syntax.parse_setting(key, str(int(value) if isinstance(value, bool) else value))
        for key, value in keys
    }


def _listing(messages: list[str]) -> str:
    shown = messages[: syntax.MAX_PROBLEMS]
    return "\n".join(shown if shown == messages else [*shown, "and more"])
