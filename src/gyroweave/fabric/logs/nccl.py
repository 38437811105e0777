"""nccl-tests. Their GB is 10⁹ bytes, and older logs do not say which collective they are of."""

import re
from dataclasses import dataclass, field, replace

from gyroweave.errors import InputError
from gyroweave.fabric.logs.text import MICROSECOND, Log
from gyroweave.fabric.results import Result, rate

# Longer names come before those that they contain.
_COLLECTIVES = (
    *("allreduce", "reduce-scatter", "alltoall", "allgather", "broadcast", "sendrecv"),
    *("hypercube", "reduce", "scatter", "gather"),
)
_Row = dict[str, str]


def _named_in(text: str) -> str | None:
    letters = re.sub("[^a-z]", "", text.lower())
    return next((name for name in _COLLECTIVES if name.replace("-", "") in letters), None)


@dataclass
class _Table:
    """One run of one program."""

    collective: str | None = None
    iterations: int | None = None
    hosts: list[str] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)
    rows: list[tuple[_Row, Result]] = field(default_factory=list)


def read(log: Log) -> None:
    table = _Table()
    for line in log:
        if table.columns and line.startswith(("# nThread", "# Collective test starting")):
            log.run.complete = False  # the next run begins before this one's footer
            table = _close(log, table)
        if footer := re.match(r"# Out of bounds values\s*:\s*(\d{1,20})", line):
            if int(footer[1]):
                log.run.faults.append(f"nccl-tests found {footer[1]} values out of bounds")
            table = _close(log, table)
        elif table.columns:
            _read_row(log, table, line)
        else:
            _read_heading(log, table, line)
    if table.columns:
        log.run.complete = False
        _close(log, table)


def _read_heading(log: Log, table: _Table, line: str) -> None:
    if "_perf" in line:
        table.collective = _named_in(line.partition("_perf")[0][-14:])
    elif found := re.match(r"# nThread .*?(?<!warmup )(?<!agg )iters: (\d{1,9})", line):
        table.iterations = int(found[1])
    elif found := re.match(r"#\s+Rank\s+\d+ .*\bon\s+(\S+) device", line):
        table.hosts.append(found[1])
    elif re.match(r"#\s+size\s+count\b.*\bbusbw", line):
        log.written_by("nccl-tests")
        table.columns = _columns(line)


def _read_row(log: Log, table: _Table, line: str) -> None:
    # The old all-to-all leaves its column of operations blank.
    blank = len(line.split()) == len(table.columns) - 1 and "root" not in table.columns
    if row := log.row(line, [name for name in table.columns if not (blank and name == "redop")]):
        row.setdefault("redop", "blank" if blank else "none")
        table.rows += [(row, result) for result in _results(log, row, table.iterations)]


def _columns(header: str) -> list[str]:
    """Names that come a second time are those of the in-place run."""
    names: list[str] = []
    for name in header.split()[1:]:
        names.append(f"in-place {name}" if name in names else name)
    return names


def _results(log: Log, row: _Row, iterations: int | None) -> list[Result]:
    results = []
    for prefix in ("", "in-place "):
        if (time := row.get(f"{prefix}time", row.get(f"{prefix}cputime"))) is None:
            continue
        size, seconds = int(row["size"]), log.number(time, MICROSECOND)
        results.append(
            Result(
                "",
                size,
                variant=prefix.strip() or None,
                iterations=iterations,
                seconds=seconds,
                # With two decimals, small rates are printed as zero.
                bytes_per_second=log.number(row.get(f"{prefix}algbw"), 1e9) or rate(size, seconds),
                bus_bytes_per_second=log.number(row.get(f"{prefix}busbw"), 1e9),
                wrong=log.count(row.get(f"{prefix}#wrong")),
            )
        )
    return results


def _candidates(row: _Row, result: Result, ranks: int) -> list[str]:
    """The collectives that could have printed the row of the largest size."""
    bits = re.search(r"\d+$", row.get("type", ""))
    width = int(bits[0]) // 8 if bits else {"double": 8, "half": 2}.get(row.get("type", ""), 4)
    in_shares = row["count"].isdecimal() and int(row["count"]) * width < result.size_bytes
    reduces, rooted = row["redop"] not in ("none", "blank"), row.get("root", "-1") != "-1"
    if rooted:
        return ["scatter", "gather"] if in_shares else ["reduce" if reduces else "broadcast"]
    if in_shares and reduces:
        return ["reduce-scatter"]
    if in_shares:
        unchecked = row.get("in-place #wrong") == "N/A" and row.get("#wrong") != "N/A"
        return ["alltoall"] if row["redop"] == "blank" or unchecked else ["allgather", "alltoall"]
    ratio = rate(result.bus_bytes_per_second, result.bytes_per_second) or 0
    return ["sendrecv"] if ranks > 2 and 0.9 < ratio < 1.1 else ["allreduce", "sendrecv"]


def _identify(log: Log, row: _Row, result: Result, ranks: int) -> str:
    if log.collective:
        if not (name := _named_in(log.collective)):
            raise InputError(f"--collective must be one of {', '.join(_COLLECTIVES)}")
        return name
    candidates = _candidates(row, result, ranks)
    if (name := _named_in(log.path.stem)) and name in candidates:
        return name
    if len(candidates) > 1 and candidates[0] != "allreduce":
        raise InputError(
            f"{log.path}: this could be a log of {' or of '.join(candidates)}; "
            "say which with gyroweave fabric import --collective"
        )
    if len(candidates) > 1 and ranks <= 2:
        log.run.notes.append("taken as allreduce, which on two ranks looks the same as sendrecv")
    return candidates[0]


def _close(log: Log, table: _Table) -> _Table:
    """Add a table's results to the run, and give an empty one."""
    if table.rows:
        ranks, largest = len(table.hosts), max(table.rows, key=lambda pair: pair[1].size_bytes)
        test = f"nccl-{table.collective or _identify(log, *largest, ranks)}"
        log.run.context |= {"hosts": list(dict.fromkeys(table.hosts)), "memory": "gpu"}
        log.run.results += [replace(r, test=test, ranks=ranks or None) for _, r in table.rows]
    return _Table()
