"""The Intel MPI Benchmarks. Their Mbyte is 10⁶ bytes, and was 2²⁰ in the versions before 2017."""

import re
from collections.abc import Mapping
from dataclasses import replace

from gyroweave.fabric.logs.text import MB, MIB, MICROSECOND, Log, slug
from gyroweave.fabric.results import Result

_NAMES = {"pingpong": "latency", "multi-pingpong": "multi-latency", "bcast": "broadcast"}
_TITLE = re.compile(r"#\s+Intel ?\(R\) MPI Benchmarks?(?: Suite)? V?(\d[^,]*)")
_END = re.compile(r"# All processes entering|# OSU|# nThread|#bytes\s+#iterations")
_RANKS = re.compile(r"# (?:#processes = |\( (\d{1,9}) groups? of +)(\d{1,9})\b")


def read(log: Log) -> None:
    section, version = None, ""
    columns: list[str] = []
    for line in log:
        if title := _TITLE.match(line):
            version = title[1]
        elif found := re.fullmatch(r"# Benchmarking (\S+)", line):
            log.written_by(f"Intel MPI Benchmarks {version}")
            section, columns = Result(_NAMES.get(slug(found[1]), slug(found[1])), 0), []
        elif section is None or _END.match(line):
            section = None
        elif found := _RANKS.match(line):
            section = replace(section, groups=log.count(found[1]), ranks=int(found[2]))
        elif re.match(r"(#Group\s+)?#(bytes|repetitions)", line):
            columns = line.split()
        elif found := re.match(r"(\d+) +(time-out|out-of-mem|int-overflow)", line):
            log.run.faults.append(f"{section.test} did not run at {found[1]} bytes: {found[2]}")
        elif columns and (row := log.row(line, columns)):
            megabyte = MIB if re.match(r"\d\.", version) else MB
            log.run.results.append(_result(log, section, row, megabyte))


def _result(log: Log, section: Result, row: Mapping[str, str], megabyte: float) -> Result:
    return replace(
        section,
        size_bytes=log.count(row.get("#bytes")) or 0,
        variant=f"group {row['#Group']}" if "#Group" in row else None,
        iterations=log.count(row.get("#repetitions")),
        seconds=log.number(row.get("t_avg[usec]", row.get("t[usec]")), MICROSECOND),
        seconds_min=log.number(row.get("t_min[usec]"), MICROSECOND),
        seconds_max=log.number(row.get("t_max[usec]"), MICROSECOND),
        bytes_per_second=log.number(row.get("Mbytes/sec"), megabyte),
        messages_per_second=log.number(row.get("Msg/sec")),
        wrong=int(log.number(row["defects"]) != 0) if "defects" in row else None,
    )
