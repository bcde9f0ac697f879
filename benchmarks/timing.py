"""Timing a function, and timing a whole process with its peak memory. Linux only."""

import platform
import re
import subprocess
import sys
import time
from pathlib import Path

# A child's own count of its peak. The parent's count of it would include the parent's memory.
_PRINT_PEAK = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))\n"
_LIRA = "import sys; from lira_pl.cli import main; sys.exit(main())"


def timed(work, repeats=1):
    """The shortest time, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def timed_in_turns(jobs, rounds=3):
    """Each job's shortest time and last result. They take turns, so a slow minute slows all."""
    runs = [{name: timed(job) for name, job in jobs.items()} for _ in range(rounds)]
    return {name: (min(run[name][0] for run in runs), runs[-1][name][1]) for name in jobs}


def script(code, *words):
    """The seconds and peak gigabytes of a whole Python process."""
    line = [sys.executable, "-c", _PRINT_PEAK + code, *map(str, words)]
    seconds, done = timed(lambda: subprocess.run(line, capture_output=True, text=True, check=False))
    if done.returncode:
        sys.exit(done.stderr)
    return seconds, int(re.search(r"VmHWM:\s+(\d+)", done.stdout)[1]) * 1024 / 1e9


def command(*words):
    return script(_LIRA, *words)


def processor():
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return named[1] if named else platform.machine()
