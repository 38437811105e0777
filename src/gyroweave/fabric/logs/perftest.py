"""ib_write_bw, ib_read_bw and ib_send_bw. What they call MB is 2²⁰ bytes."""

import re

from gyroweave.fabric.logs.text import MIB, Log
from gyroweave.fabric.results import Result, rate

_UNITS = {"MB/sec": MIB, "MiB/sec": MIB, "Gb/sec": 1e9 / 8}


def read(log: Log) -> None:
    test, device, seen = "", None, set()
    columns: list[str] = []
    for line in log:
        if title := re.fullmatch(r"(?:RDMA_)?(Write|Read|Send) (Bidirectional )?BW Test", line):
            log.written_by(f"ib_{title[1].lower()}_bw")
            test, columns = f"ib-{title[1].lower()}-{'two-way-' if title[2] else ''}bandwidth", []
        elif not test:
            continue
        elif found := re.search(r"\bDevice\s*: (\S+)", line):
            device = found[1]
        elif re.match(r"#bytes\s+#iterations", line):
            columns = re.sub(r"\bBW ", "", line).split()
        elif line.startswith(("#", "---")):
            columns = []
        elif columns and (row := log.row(line, columns)):
            unit = next((unit for unit in _UNITS if f"average[{unit}]" in row), None)
            if unit is None:
                raise log.error("its table has no average bandwidth in MB/sec or Gb/sec")
            size = log.count(row["#bytes"]) or 0
            bandwidth = log.number(row[f"average[{unit}]"], _UNITS[unit])
            result = Result(
                test,
                size,
                device=device,
                iterations=log.count(row["#iterations"]),
                seconds=rate(size * (2 if "two-way" in test else 1), bandwidth),
                bytes_per_second=bandwidth,
                messages_per_second=log.number(row.get("MsgRate[Mpps]"), 1e6),
            )
            if result not in seen:  # server and client print the same row
                seen.add(result)
                log.run.results.append(result)
