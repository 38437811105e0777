"""The rate that a pair is expected to reach, from whatever the user gave."""

from pathlib import Path

from gyroweave.errors import InputError
from gyroweave.fabric.references import load_reference
from gyroweave.fabric.survey.evidence import Evidence
from gyroweave.fabric.survey.record import Survey, is_survey
from gyroweave.fabric.survey.units import parse_rate


def reference_rate(given: str) -> float:
    """From a rate, the peers of an earlier survey, or a reference of the benchmarks."""
    if (rate := parse_rate(given)) is not None:
        return rate
    if is_survey(Path(given)):
        earlier = Survey.read(Path(given))
        return float(Evidence(earlier, earlier.limits).peers.min())
    try:
        rate = load_reference(given).value_of("bandwidth", "bytes_per_second")
    except InputError as error:
        raise InputError(f"{error}\na rate, such as 200Gb/s, or a survey will do too") from error
    if rate is None:
        raise InputError(f"the reference {given} has no figure for the test 'bandwidth'")
    return rate
