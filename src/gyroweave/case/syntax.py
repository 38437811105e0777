"""The text of `input.cgyro`: lines of KEY=VALUE with numbers spelled as Fortran reads them."""

import difflib
import json
import re
from dataclasses import dataclass, field
from pathlib import Path

from gyroweave.case.keys import KEYS, MAX_SPECIES, Key
from gyroweave.errors import InputError

MAX_FILE_BYTES = 1 << 20
MAX_PROBLEMS = 20
# Products of a few such numbers stay inside the range of a double.
LARGEST_REAL, SMALLEST_REAL = 1e30, 1e-100
LARGEST_INTEGER = 2**31 - 1

# Fortran allows D for E, and an exponent with a sign and no letter. The latter is taken only
# after a decimal point, since `1-2` is more likely to be arithmetic.
_NUMBER = re.compile(
    r"(?P<mantissa>[+-]?(?:\d+(?:\.\d*)?|\.\d+))(?:[eEdD](?P<exponent>[+-]?\d+))?"
    r"|(?P<bare_mantissa>[+-]?(?:\d+\.\d*|\.\d+))(?P<bare_exponent>[+-]\d+)",
    re.ASCII,
)
_COMMENT = re.compile(r"[#!]")
_LINE_END = re.compile(r"\r\n|\r|\n")


@dataclass(frozen=True)
class Setting:
    value: float
    text: str  # the user's spelling, which input.cgyro.gen keeps
    line: int | None = None


@dataclass(frozen=True)
class Remark:
    """A problem or a notice, about a line of the file or about a key wherever it was set."""

    message: str
    key: str | None = None
    line: int | None = None


@dataclass
class ParsedText:
    settings: dict[str, Setting] = field(default_factory=dict)
    problems: list[Remark] = field(default_factory=list)
    notices: list[Remark] = field(default_factory=list)


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path}: larger than the limit of 1 MiB; is it an input file?")
    # Bytes that do not decode are harmless in a comment, and make a clear error anywhere else.
    return data.decode(json.detect_encoding(data), errors="replace")


def parse_text(text: str) -> ParsedText:
    parsed = ParsedText()
    for number, line in enumerate(_LINE_END.split(text), start=1):
        statement = _COMMENT.split(line, maxsplit=1)[0].strip()
        if statement:
            try:
                _parse_statement(parsed, statement, number)
            except InputError as error:
                parsed.problems.append(Remark(str(error), line=number))
        if len(parsed.problems) > MAX_PROBLEMS:
            break
    return parsed


def _parse_statement(parsed: ParsedText, statement: str, line: int) -> None:
    if "=" not in statement:
        if parsed.settings or parsed.problems or _resembles_setting(statement):
            raise InputError(f"{_quoted(statement)} has no '='; write KEY=VALUE, or start with #")
        parsed.notices.append(Remark(f"skipped {_quoted(statement)} as a title", line=line))
        return
    name, _, text = (part.strip() for part in statement.partition("="))
    key = find_key(name)
    setting = parse_setting(key, text, line)
    if name != key.name:
        parsed.notices.append(Remark(f"read {name} as {key.name}; CGYRO needs capitals", line=line))
    if earlier := parsed.settings.get(key.name):
        message = f"{key.name} is also set on line {earlier.line}; this later value is used"
        parsed.notices.append(Remark(message, line=line))
    parsed.settings[key.name] = setting


def _resembles_setting(statement: str) -> bool:
    word = "".join(re.findall(r"\w+", statement)[:1])[:40].upper()
    return bool(difflib.get_close_matches(word, KEYS, n=1, cutoff=0.8))


def find_key(name: str) -> Key:
    if key := KEYS.get(name.upper()):
        return key
    stem, _, index = name.upper().rpartition("_")
    if f"{stem}_1" in KEYS and index.isdigit():
        advice = f"species are numbered from 1 to {MAX_SPECIES}"
    elif nearest := difflib.get_close_matches(name.upper()[:40], KEYS, n=1, cutoff=0.7):
        advice = f"did you mean {nearest[0]}?"
    else:
        advice = "`gyroweave check --keys` lists the keys"
    raise InputError(f"unknown key {_quoted(name)}; {advice}")


def parse_setting(key: Key, text: str, line: int | None = None) -> Setting:
    text = text.rstrip(",; \t").replace("\N{MINUS SIGN}", "-")
    match = _NUMBER.fullmatch(text)
    if match is None:
        raise InputError(f"{key.name}={_quoted(text)} is not a number; {_advice(key, text)}")
    mantissa = match["mantissa"] or match["bare_mantissa"]
    value = float(f"{mantissa}e{match['exponent'] or match['bare_exponent'] or 0}")
    largest = LARGEST_INTEGER if key.is_integer else LARGEST_REAL
    if abs(value) > largest or 0 < abs(value) < SMALLEST_REAL:
        sizes = f"from {1 if key.is_integer else SMALLEST_REAL} to {largest}"
        raise InputError(f"{key.name}={_quoted(text)} is out of range; its size must be {sizes}")
    if not key.is_integer:
        return Setting(value, text, line)
    if not value.is_integer():
        raise InputError(f"{key.name}={text} must be a whole number, such as {round(value)}")
    return Setting(int(value), str(int(value)), line)


def _advice(key: Key, text: str) -> str:
    if "=" in text:
        return "put each KEY=VALUE on a line of its own"
    if re.fullmatch(r"[+-]?\d+,\d+([eE][+-]?\d+)?", text):
        return f"for a decimal, write {text.replace(',', '.')[:40]}"
    example = f"such as {key.name}={key.default_text}"
    if re.search(r"[/*^]", text):
        return f"arithmetic is not evaluated, so write the result, {example}"
    return f"write one plain number, {example}"


def _quoted(text: str) -> str:
    """User text made safe for a terminal: short, with control characters escaped."""
    return repr(text if len(text) <= 40 else text[:40] + "...")
