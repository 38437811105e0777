"""Running other programs from a hook: no shell, a time limit, and nothing left behind."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

_KEPT_BYTES = 65536


@dataclass(frozen=True)
class Answer:
    problem: str  # empty on success
    output: str


def ask(command: Sequence[str], seconds: float) -> Answer:
    """Raises OSError if the program cannot be started."""
    # A pipe would stay open, and keep us waiting, for as long as any grandchild lives.
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
        try:
            status = process.wait(seconds)
            problem = f"ended with status {status}" if status else ""
        except subprocess.TimeoutExpired:
            problem = f"did not end within {seconds:g} s"
        finally:
            if process.returncode is None:
                # A process that is stuck in a driver outlives even this.
                with suppress(OSError, subprocess.TimeoutExpired):
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait(2)
        output.seek(max(0, output.seek(0, os.SEEK_END) - _KEPT_BYTES))
        text = output.read(_KEPT_BYTES).decode(errors="replace").strip()
    if problem and text:
        problem += f": {text.splitlines()[-1][:200]}"
    return Answer(problem, text)
