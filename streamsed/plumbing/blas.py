"""BLAS's threads spin while they wait, and our matrices are too small to gain from them."""

import contextlib
import functools
import threading
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limits: list[contextlib.ExitStack] = []  # the first caller's, once for each caller


@functools.cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so the last thread to leave lifts it."""
    with _lock:
        limit = _limits[0] if _limits else contextlib.ExitStack()
        if not _limits:
            limit.enter_context(_controller().limit(limits=1))
        _limits.append(limit)
    try:
        yield
    finally:
        with _lock:
            _limits.pop()
            if not _limits:
                limit.close()
