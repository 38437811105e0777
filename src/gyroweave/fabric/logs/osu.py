"""The OSU micro-benchmarks. Their MB is 10⁶ bytes."""

import re
from collections.abc import Mapping

from gyroweave.fabric.logs.text import MB, MICROSECOND, NUMBER, Log, slug
from gyroweave.fabric.results import Result, rate

_TITLE = re.compile(r"# OSU (.*?) Test(?: v(\S+)| \((.*)\))?")
_COLUMN = re.compile(r"Size|Messages/s|Iterations|Validation|MB/s(?!\))|[A-Z][^()]*\([^()]*\)")
_NAMES = {
    "bi-directional-bandwidth": "two-way-bandwidth",
    "multiple-bandwidth-message-rate": "multi-bandwidth",
    "multi-latency": "multi-latency",
    "all-to-all-personalized-exchange-latency": "alltoall",
    "put-bandwidth": "put",
    "get-bandwidth": "get",
    "accumulate-bandwidth": "accumulate",
    # These wait for each operation, so they are not our put, get and accumulate.
    "put-latency": "put-latency",
    "get-latency": "get-latency",
    "accumulate-latency": "accumulate-latency",
}


def _name(title: str) -> str:
    name = re.sub(r"^mpi-|(cuda|rocm|openacc|sycl)-", "", slug(title))
    return _NAMES.get(name, name.removesuffix("-latency"))


def read(log: Log) -> None:
    test, pairs = "", None
    columns: list[str] = []
    for line in log:
        if title := _TITLE.fullmatch(line):
            log.written_by(title[3] or f"OSU {title[2] or ''}")
            test, columns, pairs = _name(title[1]), [], None
        elif not test:
            continue
        elif found := re.match(r"# \[ pairs: (\d{1,9}) \]", line):
            pairs = int(found[1])
        elif re.match(r"# +(Size\b|Avg Latency)", line):
            columns = [re.sub(r"\s", "", name) for name in _COLUMN.findall(line)]
        elif re.match(r"#+ *(Benchmarking|nThread)|#bytes", line):  # another program's table
            test = ""
        elif columns:
            if columns[0] != "Size":  # a barrier has none
                row = log.row(f"0 {line}", ["Size", *columns]) if re.match(NUMBER, line) else None
            else:
                row = log.row(line, columns)
            if row:
                log.run.results.append(_result(log, test, row, pairs))


def _result(log: Log, test: str, row: Mapping[str, str], pairs: int | None) -> Result:
    def first(unit: float, *names: str) -> float | None:
        return log.number(next((row[name] for name in names if name in row), None), unit)

    size = int(row["Size"])
    bandwidth = first(MB, "Bandwidth(MB/s)", "Bi-Bandwidth(MB/s)", "MB/s")
    messages = first(1, "Messages/s")
    seconds = first(MICROSECOND, "Latency(us)", "AvgLatency(us)", "Overall(us)")
    if seconds is None and bandwidth is None:
        raise log.error(f"none of the columns {', '.join(row)} is a latency or a bandwidth")
    if test == "multi-bandwidth":
        seconds = rate(pairs, messages)
    elif seconds is None:
        seconds = rate(size * (2 if test == "two-way-bandwidth" else 1), bandwidth)
    return Result(
        test,
        size,
        ranks=pairs and 2 * pairs,
        iterations=log.count(row.get("Iterations")),
        seconds=seconds,
        seconds_min=first(MICROSECOND, "MinLatency(us)"),
        seconds_median=first(MICROSECOND, "P50TailLat(us)"),
        seconds_p99=first(MICROSECOND, "P99TailLat(us)"),
        seconds_max=first(MICROSECOND, "MaxLatency(us)"),
        bytes_per_second=bandwidth,
        messages_per_second=messages,
        wrong=int(row["Validation"] != "Pass") if "Validation" in row else None,
    )
