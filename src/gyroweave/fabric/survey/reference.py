"""The rate that a pair is expected to reach, from whatever the user gave."""

from pathlib import Path

from gyroweave.errors import InputError
from gyroweave.fabric.survey.evidence import Evidence
from gyroweave.fabric.survey.record import Survey, is_survey
from gyroweave.fabric.survey.units import parse_rate


def reference_rate(given: str) -> float:
    """From a rate, or from the peers of an earlier survey."""
    if (rate := parse_rate(given)) is not None:
        return rate
    if is_survey(Path(given)):
        earlier = Survey.read(Path(given))
        return float(Evidence(earlier, earlier.limits).peers.min())
    raise InputError(f"the reference {given!r} is neither a rate such as 200Gb/s nor a survey")
