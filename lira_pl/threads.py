"""The cores that a process may use, and running batches side by side on them."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

Job = TypeVar("Job")
Result = TypeVar("Result")

_OMP_PAUSE_SOFT = 1  # From omp.h.


def map_on_cores(
    work: Callable[[Job], Result], jobs: Iterable[Job], at_least: int = 1
) -> Iterator[Result]:
    """Like `map`, looking only a few jobs ahead.

    This beats sharing each layer among the cores: no core waits for another, decoding overlaps the
    arithmetic, and the result does not depend on how many cores there are.
    """
    cores = torch.get_num_threads()
    pool = ThreadPoolExecutor(workers := max(cores, at_least), initializer=_use_one_core)
    running: deque[Future[Result]] = deque()
    try:
        for job in jobs:
            running.append(pool.submit(work, job))
            if len(running) > 2 * workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)  # The workers also changed the default of future threads.


def _use_one_core() -> None:
    torch.get_num_threads()  # A thread's first call resets its count, so that must come first.
    torch.set_num_threads(1)


def cores_for_each(processes: int) -> int:
    """One process's share of the job's cores on this machine, which may have many more."""
    is_linux = hasattr(os, "sched_getaffinity")
    allowed = len(os.sched_getaffinity(0)) if is_linux else os.cpu_count() or 1
    # SLURM may bind each task to its own cores, or bind nothing at all.
    job = os.environ.get("SLURM_CPUS_ON_NODE") or os.environ.get("SLURM_CPUS_PER_TASK") or allowed
    return max(1, min(allowed, int(job) // processes))


def _release_openmp_threads() -> None:
    """A forked child has none of GNU OpenMP's threads, and would wait for them for ever.

    Once they are released, both processes start new ones when they next need them.
    """
    from threadpoolctl import ThreadpoolController

    for library in ThreadpoolController().select(prefix="libgomp").lib_controllers:
        if pause := getattr(library.dynlib, "omp_pause_resource_all", None):
            pause(_OMP_PAUSE_SOFT)


if hasattr(os, "register_at_fork"):  # Windows does not fork.
    os.register_at_fork(before=_release_openmp_threads)
