"""What a folder already holds, and so where a launch in it starts."""

from dataclasses import dataclass
from pathlib import Path

from gyroweave.case import Case
from gyroweave.case.keys import KEYS
from gyroweave.case.syntax import parse_setting
from gyroweave.errors import InputError
from gyroweave.storage.logs import last_launch_was_ours
from gyroweave.storage.restart import (
    RESTART_FILE,
    TAG_FILE,
    Position,
    has_tag,
    inspect_restart,
    read_position,
)
from gyroweave.storage.series import TIME_FILE
from gyroweave.storage.startup import RESOLVED_INPUT, read_resolved_input
from gyroweave.storage.summary import SUMMARY_FILE, ended_before_first_checkpoint

# Every name that a run writes. Users keep files of their own beside these, so no pattern will do.
_TEXT = (
    "egrid equilibrium freq grids hosts info memory mpi prec rotation tag tag.part time timing "
    "version"
)
_BINARY = (
    "aparb bparb freq geo hb kxky_apar kxky_bpar kxky_e kxky_n kxky_phi kxky_v ky_cflux ky_flux "
    "lky_flux_e lky_flux_n lky_flux_v phib restart.old restart.part"
)
_RESULT_FILES = (
    RESTART_FILE,  # first, so that a kill cannot leave what looks like a state to start from
    *(f"out.cgyro.{name}" for name in _TEXT.split()),
    *(f"bin.cgyro.{name}" for name in _BINARY.split()),
    RESOLVED_INPUT,
    SUMMARY_FILE,
)
# Besides the grid sizes, these decide which series exist and what their records look like.
_RECORD_KEYS = (
    *("N_FIELD", "BOX_SIZE", "THETA_PLOT", "HIPREC_FLAG", "EXCH_FLAG", "SILENT_FLAG"),
    *("H_PRINT_FLAG", "MOMENT_PRINT_FLAG", "GFLUX_PRINT_FLAG", "FIELD_PRINT_FLAG"),
)


@dataclass(frozen=True)
class Start:
    position: Position
    loads_state: bool = False
    continues: bool = False

    @property
    def origin(self) -> str | None:
        """CGYRO's words for it, which tools look for in the log."""
        if self.continues:
            return "Restart data found."
        return "Initializing with restart data." if self.loads_state else None


def find_start(folder: Path, case: Case) -> Start:
    """Changes nothing, and refuses whatever would lose or garble results."""
    has_state = (folder / RESTART_FILE).exists()
    if has_state and has_tag(folder):
        inspect_restart(folder, case)
        position = read_position(folder)
        if position.records > 0:
            _require_same_records(folder, case, position)
        return Start(position, loads_state=True, continues=True)
    if has_tag(folder):
        raise InputError(
            f"{folder}: has {TAG_FILE} but no {RESTART_FILE}; restore the checkpoint, or start "
            "again with --fresh"
        )

    # A run of ours that never reached a checkpoint simply starts over.
    unfinished = ended_before_first_checkpoint(folder) and last_launch_was_ours(folder)
    time_file = folder / TIME_FILE
    if time_file.exists() and time_file.stat().st_size > 0 and not unfinished:
        advice = "use another folder, or discard them with --fresh"
        if has_state:
            advice += (
                f". To start from {RESTART_FILE} at t=0, copy it and the input to a new folder"
            )
        raise InputError(f"{folder}: holds results but no checkpoint to continue them; {advice}")
    if has_state:
        inspect_restart(folder, case)
    return Start(Position(), loads_state=has_state)


def record_keys(case: Case) -> dict[str, float]:
    names = [*_RECORD_KEYS]
    names += ["N_GLOBAL"] * case.integer("GFLUX_PRINT_FLAG")
    names += ["VELOCITY_ORDER"] * case.integer("H_PRINT_FLAG")
    return {name: case[name] for name in names}


def _require_same_records(folder: Path, case: Case, position: Position) -> None:
    present = record_keys(case)
    earlier = position.record_keys or {
        name: parse_setting(KEYS[name], text).value
        for name, text in read_resolved_input(folder).items()
        if name in present
    }
    for name, value in present.items():
        if earlier.get(name, value) != value:
            raise InputError(
                f"{folder}: its results were written with {name}={earlier[name]}, and records with "
                f"{name}={value} would not match them; change it back, use another folder, or "
                "start again with --fresh"
            )


def discard_results(folder: Path) -> None:
    for name in _RESULT_FILES:
        (folder / name).unlink(missing_ok=True)
