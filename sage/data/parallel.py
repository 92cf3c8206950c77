"""Doing one piece of work on many files."""

import multiprocessing
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from tqdm import tqdm

from sage.cores import usable_cores

T = TypeVar("T")
R = TypeVar("R")

PROCESSES_FROM = 2000

_job: Any = None  # in a forked worker: the work and its items


def in_parallel(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Threads for a few files, since decoders release the interpreter; processes for many."""
    length = min(len(items) // 8 + 1, 250)
    runs = [range(len(items))[start : start + length] for start in range(0, len(items), length)]
    pool: Executor
    if len(items) < PROCESSES_FROM or multiprocessing.current_process().daemon:
        pool, run = ThreadPoolExecutor(4), partial(_run, job=(work, items))
    else:
        # Forked, so that neither the work nor the items are pickled.
        workers, fork = min(usable_cores(), 32), multiprocessing.get_context("fork")
        pool, run = ProcessPoolExecutor(workers, fork, _start, (work, items)), partial(_run)
    results: list[R] = []
    try:
        parts = pool.map(run, runs)
        with tqdm(total=len(items), unit="file", delay=2, leave=False, disable=None) as bar:
            for part in parts:
                results += part
                bar.update(len(part))
    finally:
        pool.shutdown(cancel_futures=True)
    return results


def ahead(
    work: Callable[[T], R], items: Iterable[T], threads: int, depth: int = 0
) -> Generator[R, None, None]:
    """`map`, with threads that run at most `depth` items, or two each, ahead of the reader."""
    if not threads:
        yield from map(work, items)
        return
    waiting: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > max(depth, 2 * threads):
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


def _start(*job: Any) -> None:
    global _job
    _job = job


def _run(indices: range, job: Any = None) -> list:
    work, items = job or _job
    return [work(items[index]) for index in indices]
