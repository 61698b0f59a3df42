"""Time and memory measurement for all benchmarks, and the registry of features."""

import ctypes
import gc
import math
import os
import re
import resource
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

COMMAND = "from automata.cli import main; main()"
#: A call is repeated until its runs total this many seconds.
MIN_TOTAL_SECONDS = 0.1
#: The CPU seconds after which a baseline is stopped.
BASELINE_TIMEOUT = 3.0
# A child's ru_maxrss is inherited from its parent, so the child reports its own peak.
_REPORT_PEAK_CODE = """import atexit
atexit.register(lambda: open({!r}, "w").write(open("/proc/self/status").read()))
"""


type Clock = Callable[[], float]
PROCESS_CLOCK: Clock = time.process_time
THREAD_CLOCK: Clock = time.thread_time
WALL_CLOCK: Clock = time.perf_counter


class Stopwatch:
    """Measures the time since its construction on `clock`."""

    def __init__(self, clock: Clock = PROCESS_CLOCK) -> None:
        self._clock = clock
        self._start = clock()

    @property
    def elapsed(self) -> float:
        return self._clock() - self._start


class Timing[T](NamedTuple):
    result: T
    seconds: float


def time_call[T](call: Callable[[], T], clock: Clock = PROCESS_CLOCK) -> Timing[T]:
    """Return the result of `call` and its duration on `clock`."""
    start = clock()
    result = call()
    return Timing(result, clock() - start)


def time_fastest(
    call: Call, max_runs: int, max_seconds: float = math.inf, clock: Clock = PROCESS_CLOCK
) -> Timing[Any]:
    """Repeat `call` up to `max_runs` or `max_seconds`; return its last result and minimum time."""
    times: list[float] = []
    while len(times) < max_runs and sum(times) < max_seconds:
        result, seconds = time_call(bind_argument(call), clock)
        times.append(seconds)
    return Timing(result, min(times))


class CallWithSetup(NamedTuple):
    """A call whose argument `setup` creates anew for each run, untimed, so nothing is cached."""

    function: Callable[[Any], object]
    setup: Callable[[], object]


class BaselineProgram(NamedTuple):
    """A baseline that runs as a command. Its start-up time is subtracted."""

    code: str
    arguments: str


type Call = Callable[[], object] | CallWithSetup


@dataclass
class Job:
    call: Call
    baselines: dict[str, Call | BaselineProgram] = field(default_factory=dict)
    #: The `automata` arguments for the same job, on files in the working directory.
    command: str = ""


class Feature(NamedTuple):
    name: str
    size: int
    unit: str
    create_job: Callable[[int, int], Job]


class FeatureRegistry(list[Feature]):
    def add(self, name: str, size: int, unit: str, *variant: object) -> Callable:
        """Register ``create_job(size, seed, *variant)``; `unit` is a format string for `size`."""

        # Stacked decorators apply bottom-up, so a fixed index restores the source order.
        index = len(self)

        def register_feature(create_job: Callable[..., Job]) -> Callable[..., Job]:
            self.insert(
                index,
                Feature(name, size, unit, lambda size, seed: create_job(size, seed, *variant)),
            )
            return create_job

        return register_feature


class ResourceUsage(NamedTuple):
    seconds: float
    megabytes: float


class BaselineTime(NamedTuple):
    seconds: float
    has_timed_out: bool


class Measurement(NamedTuple):
    seconds: float
    megabytes: float
    baselines: dict[str, BaselineTime]
    command: ResourceUsage | None


def measure_job(job: Job) -> Measurement:
    megabytes = measure_memory_increase(job.call)
    seconds = measure_min_time(job.call)
    baselines = {name: time_baseline(call) for name, call in job.baselines.items()}
    command = None
    if job.command:
        command = min(measure_program(COMMAND, *shlex.split(job.command)) for _ in range(2))
    return Measurement(seconds, megabytes, baselines, command)


def read_total_cpu_time() -> float:
    """Return the CPU seconds of this process and its terminated children, such as Graphviz."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def bind_argument(call: Call) -> Callable[[], object]:
    if not isinstance(call, CallWithSetup):
        return call
    argument = call.setup()
    return lambda: call.function(argument)


def measure_min_time(call: Call) -> float:
    """Return the minimum CPU time over at least two runs, or one if it exceeds a second."""
    times = []
    stopwatch = Stopwatch(read_total_cpu_time)
    while stopwatch.elapsed < (MIN_TOTAL_SECONDS if len(times) > 1 else 1):
        bound_call = bind_argument(call)
        # Unlike `time_call`, this includes the deallocation of the result.
        run_stopwatch = Stopwatch(read_total_cpu_time)
        bound_call()
        times.append(run_stopwatch.elapsed)
    return min(times)


def time_baseline(call: Call | BaselineProgram) -> BaselineTime:
    if isinstance(call, BaselineProgram):
        startup = measure_program(call.code, "--help").seconds
        code = (
            f"import signal; signal.setitimer(signal.ITIMER_PROF, {BASELINE_TIMEOUT + startup}); "
            f"{call.code}"
        )
        try:
            seconds = measure_program(code, *call.arguments.split()).seconds - startup
            return BaselineTime(seconds, has_timed_out=False)
        except TimeoutError:
            return BaselineTime(BASELINE_TIMEOUT, has_timed_out=True)

    # Runs start within the first second, so a stopped run has used at least BASELINE_TIMEOUT.
    deadline = read_total_cpu_time() + 1 + BASELINE_TIMEOUT

    def check_deadline(*_: object) -> None:
        if read_total_cpu_time() > deadline:
            raise TimeoutError

    # A CPU-time timer would reduce the resolution of the CPU clock.
    signal.signal(signal.SIGALRM, check_deadline)
    signal.setitimer(signal.ITIMER_REAL, 0.5, 0.5)
    try:
        return BaselineTime(measure_min_time(call), has_timed_out=False)
    except TimeoutError:
        return BaselineTime(BASELINE_TIMEOUT, has_timed_out=True)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def read_peak_memory(status: str) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(status).read_text())[0]) * 1024 / 1e6


def measure_memory_increase(call: Call) -> float:
    """Return the increase in peak resident memory during one call, in megabytes."""
    bound_call = bind_argument(call)
    gc.collect()
    gc.freeze()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    initial_peak = read_peak_memory("/proc/self/status")
    bound_call()
    return max(0, read_peak_memory("/proc/self/status") - initial_peak)


def measure_program(code: str, *arguments: str) -> ResourceUsage:
    """Return the CPU time and peak memory of a Python subprocess that runs `code`."""
    with tempfile.NamedTemporaryFile() as status:
        command_line = [
            sys.executable,
            "-c",
            _REPORT_PEAK_CODE.format(status.name) + code,
            *arguments,
        ]
        with subprocess.Popen(
            command_line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        ) as process:
            stderr = process.stderr.read()
            _, wait_status, usage = os.wait4(process.pid, 0)
        if wait_status == signal.SIGPROF:
            raise TimeoutError
        if wait_status:
            raise RuntimeError(f"{arguments or code} failed: {stderr.decode()}")
        return ResourceUsage(usage.ru_utime + usage.ru_stime, read_peak_memory(status.name))
