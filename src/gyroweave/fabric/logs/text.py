"""What the readers of logs share."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from gyroweave.errors import InputError
from gyroweave.fabric.results import Run

MICROSECOND, MB, MIB = 1e-6, 1e6, float(1 << 20)
NUMBER = r"\d{1,20}(?:\.\d*)?(?:[eE][-+]?\d{1,2})?"

_LONGEST_LINE = 2000  # no benchmark writes one so long
# Colours, and the rank that srun --label, mpiexec -l or --tag-output put before each line.
_DECORATION = re.compile(r"\x1b\[[\d;]*m|^(?:\[[\d,]+\]<stdout>:|\[\d+\] | *\d+: )")
_WORD = re.compile(r"[A-Za-z]{3}")
_VERDICTS = re.compile(r"Pass|Fail|-?nan|inf|float\d*|double|half|b?float16|u?int\d+|sum|none")


class Log:
    """A log's lines, and the run that readers fill from them. One log may hold several programs."""

    def __init__(self, path: Path, text: str, collective: str | None = None) -> None:
        self.path, self.collective = path, collective
        self.run = Run("import", "", context={"file": path.name})
        self.programs: dict[str, None] = {}
        lines = text.replace("\N{NO-BREAK SPACE}", " ").splitlines()  # as pasted from a web page
        self._lines = [_DECORATION.sub("", line[:_LONGEST_LINE]) for line in lines]
        self._number = 0

    def __iter__(self) -> Iterator[str]:
        for self._number, line in enumerate(self._lines, start=1):  # noqa: B020
            yield line.strip()

    def written_by(self, program: str) -> None:
        self.programs[program.strip()] = None

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.path}, line {self._number}: {problem}")

    def row(self, line: str, columns: Sequence[str]) -> dict[str, str] | None:
        """A table's cells by column, or None for a line of some other program."""
        cells = line.split()
        if len(cells) < 2 or not re.fullmatch(r"\d{1,20}", cells[0], re.ASCII):
            return None
        if not re.fullmatch(r"-?\d[\d.,eE+-]*|-?nan|inf", cells[1]):
            return None
        if len(cells) == len(columns):
            return dict(zip(columns, cells, strict=True))
        if _WORD.search(_VERDICTS.sub("", line)):
            return None
        raise self.error(f"has {len(cells)} values, but its table has {len(columns)} columns")

    def number(self, cell: str | None, unit: float = 1) -> float | None:
        if cell is None or cell == "N/A":
            return None
        if not re.fullmatch(NUMBER, cell, re.ASCII):
            raise self.error(f"{cell!r} is not a measured value")
        return float(f"{float(cell) * unit:.15g}")

    def count(self, cell: str | None) -> int | None:
        value = self.number(cell)
        return None if value is None else int(value)


def slug(title: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", title.lower()))
