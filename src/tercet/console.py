"""Messages and progress bars. They go to standard error, so that standard output holds results only."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_LOG_EVERY_S = 30.0


def say(message: str) -> None:
    _console.print(message)


def clock(seconds: float) -> str:
    """Format seconds as h:mm:ss."""
    return str(timedelta(seconds=round(seconds)))


@contextmanager
def progress(label: str, total: int | None, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yield a function that counts finished work. A terminal gets a bar; a log gets a line now and then."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    has_bar = _console.is_terminal and threading.current_thread() is threading.main_thread()
    started = logged = time.monotonic()
    count = done
    bar = Progress(*columns, console=_console, transient=True, disable=not has_bar, redirect_stdout=False)
    with bar:
        task = bar.add_task(label, total=total, completed=done)

        def advance(amount: int) -> None:
            nonlocal count, logged
            count += amount
            bar.advance(task, amount)
            now = time.monotonic()
            if bar.disable and now - logged > _LOG_EVERY_S and total and count > done:
                logged = now
                left = (now - started) / (count - done) * max(total - count, 0)
                say(f"{label}: {count}/{total}, {clock(left)} left")

        yield advance
