"""Printing. Text may come from the user's files, so none of it is read as markup."""

import json
import sys
from collections.abc import Mapping, Sequence

SCHEMA = 1


def _to_stderr(label: str, colour: str, message: str) -> None:
    from rich.console import Console
    from rich.text import Text

    line = Text.assemble(
        (f"{label}: ", colour), message.replace("\n", "\n" + " " * (len(label) + 2))
    )
    Console(stderr=True).print(line, soft_wrap=True)


def complain(message: str) -> None:
    _to_stderr("error", "bold red", message)


def notice(message: str) -> None:
    _to_stderr("note", "yellow", message)


def say(line: str = "") -> None:
    """Flushed, so that a batch log is up to date, and safe in any locale."""
    encoding = sys.stdout.encoding or "utf-8"
    print(line.encode(encoding, "replace").decode(encoding), flush=True)


def print_json(report: Mapping[str, object]) -> None:
    say(json.dumps({"schema": SCHEMA, **report}, indent=2))


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say("  ".join(map(str.ljust, row, widths)).rstrip())


def format_seconds(seconds: float) -> str:
    if seconds >= 100:
        minutes, rest = divmod(round(seconds), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"
