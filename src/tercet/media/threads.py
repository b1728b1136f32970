"""Overlapping decoding with other work, in bounded memory."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")


def in_order(function: Callable[[A], B], items: Iterable[A], workers: int) -> Iterator[B]:
    """Map a function over items on several threads, in order, at most two items per thread ahead of the reader."""
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[B]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def ahead(items: Iterable[A]) -> Iterator[A]:
    """Produce the next item on another thread while the reader works on this one."""
    iterator = iter(items)
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(next, iterator, None)
        while (item := pending.result()) is not None:
            pending = pool.submit(next, iterator, None)
            yield item


def side_by_side(function: Callable[[A], None], items: Iterable[A], workers: int, stop: threading.Event) -> None:
    """Call a function on each item, on several threads. After an interrupt or a failure, `stop` tells them to end."""
    if workers == 1:
        for item in items:
            function(item)
        return
    with ThreadPoolExecutor(workers) as pool:
        try:
            list(pool.map(function, items))
        finally:
            stop.set()
