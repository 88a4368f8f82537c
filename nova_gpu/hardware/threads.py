"""Make a call that may hang and cannot be cancelled."""

from __future__ import annotations

import threading
from concurrent.futures import Future
from typing import Callable, TypeVar

_T = TypeVar("_T")


def start(name: str, call: Callable[[], _T]) -> Future[_T]:
    """Start the call in a thread for which, unlike an executor's, the process does not wait."""
    future: Future[_T] = Future()

    def work() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, name=name, daemon=True).start()
    return future
