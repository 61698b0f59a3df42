"""Every workload frees its memory, survives a failed allocation, and can be interrupted."""

import ctypes
import gc
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from itertools import pairwise

import pytest

from tests.helpers.workloads import WORKLOADS

ALLOCATOR = os.environ.get("AUTOMATA_FAILING_ALLOCATOR")
INTERRUPT_AFTER_SECONDS = 3
clear_caches = getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache

pytestmark = pytest.mark.parametrize("name", WORKLOADS)


@pytest.fixture(autouse=True)
def _use_temporary_directory(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    # These tests collect garbage often; freezing excludes the objects of earlier tests.
    gc.freeze()
    yield
    gc.unfreeze()


def prepare_small_workload(name):
    call = WORKLOADS[name](lambda small, large: small)
    call()
    gc.collect()
    return call


def test_repeated_calls_leak_no_objects(name):
    call, counts = prepare_small_workload(name), []
    # Caches stop growing after some calls, but a leak grows with every call.
    while len(counts) < 2 or counts[-1] > counts[-2]:
        assert len(counts) < 60, f"blocks after each call: {counts}"
        call()
        gc.collect()
        clear_caches()
        counts.append(sys.getallocatedblocks() - len(counts))


@pytest.mark.skipif(not ALLOCATOR, reason="needs the kernels that .ci/stress builds")
def test_failed_allocation_raises_memory_error_without_leaks(name):
    library = ctypes.CDLL(ALLOCATOR)
    live_blocks, countdown = (
        ctypes.c_long.in_dll(library, key) for key in ("live_blocks", "countdown")
    )
    call = prepare_small_workload(name)
    initial_blocks, countdown.value = live_blocks.value, 0
    call()
    allocation_count = -countdown.value
    # Fail each of the first 60 allocations, and about 20 evenly spaced later ones.
    for failing_index in [
        *range(1, allocation_count + 1)[:60],
        *range(61, allocation_count + 1, allocation_count // 20 + 1),
    ]:
        countdown.value = failing_index
        try:
            with suppress(MemoryError):
                call()
                assert countdown.value > 0, f"failure of allocation {failing_index} was ignored"
        finally:
            countdown.value = 0
    call()
    gc.collect()
    assert live_blocks.value == initial_blocks


@pytest.mark.timed
def test_long_call_handles_sigint_and_releases_gil(name):
    call = WORKLOADS[name](lambda small, large: large)
    # CPU time is unaffected by the load of other processes.
    get_time, finished = time.process_time, threading.Event()
    signal_times, heartbeat_times, interrupted = [get_time()], [get_time()], []

    def record_heartbeats():
        while not finished.wait(0.01):
            heartbeat_times.append(get_time())

    def handle_alarm(*_):
        # Whenever Python can run this handler, it could also run the SIGINT handler.
        if not interrupted:
            signal_times.append(get_time())
            if signal_times[-1] - signal_times[0] > INTERRUPT_AFTER_SECONDS:
                interrupted.append(True)
                raise KeyboardInterrupt

    initial_threads = set(threading.enumerate())
    heartbeat_thread = threading.Thread(target=record_heartbeats)
    heartbeat_thread.start()
    handler = signal.signal(signal.SIGALRM, handle_alarm)
    try:
        with suppress(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
            call()
            assert not interrupted, "the call continued after KeyboardInterrupt"
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
        finished.set()
    for thread in set(threading.enumerate()) - initial_threads:
        thread.join(5)
        assert not thread.is_alive()
    signal_latency, gil_latency = (
        max(later - earlier for earlier, later in pairwise([*times, get_time()]))
        for times in (signal_times, heartbeat_times)
    )
    print(
        f"{name}: ran {get_time() - signal_times[0]:.2f} s, signal latency {signal_latency:.2f} s, "
        f"GIL latency {gil_latency:.2f} s"
    )
    assert signal_latency < 1
    assert gil_latency < 1
