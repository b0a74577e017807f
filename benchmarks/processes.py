"""Runs each contestant in a process of its own, so that none inherits another's memory or warm caches."""

import os
import subprocess
import tempfile
import time
from typing import NamedTuple


class Measured(NamedTuple):
    seconds: float
    peak_gb: float
    output: str


def measure(command, cwd=None, **environment):
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        began = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), cwd=cwd, env=os.environ | environment, stdout=output, stderr=errors
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            raise SystemExit(f"{command} failed:\n{output.read()[-3000:]}{errors.read()[-3000:]}")
        return Measured(seconds, usage.ru_maxrss / 1e6, output.read())
