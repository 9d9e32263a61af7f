from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn


@dataclass
class _Step:
    title: str = ""
    share: float | None = None


latest_step = _Step()  # of this process, for whoever shows it elsewhere


@contextmanager
def progress_bar(title: str, total: int, counting: str = "") -> Iterator[Callable[..., None]]:
    """Yields a function that advances the bar, and a count beside it. It is drawn only on a terminal."""
    console, count = Console(stderr=True), 0
    counted = TextColumn(f"{{task.fields[count]:,}} {counting}" if counting else "")
    columns = TextColumn(title), BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), counted
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(title, total=total, count=0)

        def advance(steps: int, more: int = 0) -> None:
            nonlocal count
            bar.update(task, advance=steps, count=(count := count + more))
            latest_step.share = bar.tasks[task].percentage / 100

        latest_step.title, latest_step.share = title, 0
        try:
            yield advance
        finally:
            latest_step.title, latest_step.share = "", None
