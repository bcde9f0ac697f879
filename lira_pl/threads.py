"""Running batches side by side, one core each."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

Job = TypeVar("Job")
Result = TypeVar("Result")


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
