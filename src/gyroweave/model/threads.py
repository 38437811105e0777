"""Threads for set-up work, which NumPy and SciPy do with the interpreter lock released."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each thread holds temporaries the size of a plane, so more would cost more than they save.
MAX_SETUP_THREADS = 8


def map_in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> list[Result]:
    pool = ThreadPoolExecutor(min(threads, MAX_SETUP_THREADS))
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)  # so that an error or Ctrl-C does not wait for the rest
