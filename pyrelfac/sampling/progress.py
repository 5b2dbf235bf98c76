"""A progress bar for terminals and notebooks."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread

from tqdm import tqdm

_REFRESH_SECONDS = 0.2


@contextmanager
def show_progress(
    title: str, total: int, get_count: Callable[[], int], *, show: bool
) -> Iterator[None]:
    """Show `get_count()` out of `total` during the block. A polling thread does the output."""
    finished = Event()
    bar_format = "{desc}: {percentage:3.0f}% |{bar:30}| {elapsed}, {remaining} left"
    # Plain tqdm needs no ipywidgets. Use stdout, since notebooks highlight stderr as an error.
    with tqdm(
        total=total,
        desc=title,
        disable=not show,
        bar_format=bar_format,
        file=sys.stdout,
        leave=False,
    ) as bar:

        def refresh() -> None:
            while not finished.wait(_REFRESH_SECONDS):
                bar.update(get_count() - bar.n)
            bar.update(get_count() - bar.n)

        thread = Thread(target=refresh, daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()
