"""Run tasks on a thread pool that an error or a KeyboardInterrupt stops promptly."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

# A blocking wait would defer `_thread.interrupt_main()`, and Ctrl-C on Windows, until it returns.
POLL_INTERVAL_SECONDS = 0.05


def run_in_threads[T](
    tasks: Iterable[Callable[[], T]], cores: int | None, stop_tasks: Callable[[], None]
) -> list[T]:
    """Return the results of `tasks`, run on `cores` threads or on one per usable CPU.

    `stop_tasks` is called on exit. It must make the running tasks return or raise soon.
    """
    with ThreadPoolExecutor(cores or os.process_cpu_count()) as pool:
        try:
            futures = [pool.submit(task) for task in tasks]
            pending = set(futures)
            while pending:
                finished, pending = wait(pending, POLL_INTERVAL_SECONDS, FIRST_EXCEPTION)
                for future in finished:
                    future.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            stop_tasks()
    return [future.result() for future in futures]
