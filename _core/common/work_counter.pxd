# A deterministic count of work, which also polls for signals and cancellation.

from cpython.exc cimport PyErr_CheckSignals
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t


cdef enum:
    # A unit of work takes a few nanoseconds, so kernels poll every few milliseconds.
    POLL_INTERVAL = 1 << 20


cdef struct WorkCounter:
    int64_t work_done
    int64_t next_poll
    # A borrowed callable that raises to cancel the kernel, or None to poll only signals.
    PyObject* check_cancelled


cdef inline WorkCounter create_work_counter(object check_cancelled) noexcept:
    return WorkCounter(0, POLL_INTERVAL, <PyObject*> check_cancelled)


cdef inline int poll_cancellation(WorkCounter* work_counter) except -1 with gil:
    work_counter.next_poll = work_counter.work_done + POLL_INTERVAL
    PyErr_CheckSignals()
    if <object> work_counter.check_cancelled is not None:
        (<object> work_counter.check_cancelled)()
    return 0


cdef inline int add_work(WorkCounter* work_counter, int64_t work) except -1 nogil:
    work_counter.work_done += work
    if work_counter.work_done >= work_counter.next_poll:
        poll_cancellation(work_counter)
    return 0
