"""What a forked process must not inherit: it has none of its parent's threads, and their locks stay held."""

import ctypes
import os
import weakref
from collections.abc import Callable


def after_fork(action: Callable[[], object]) -> None:
    """Runs `action` at the start of each forked process."""
    if hasattr(os, "register_at_fork"):  # Windows does not fork
        os.register_at_fork(after_in_child=action)


class PerProcess[ValueT]:
    """A value that each process makes for itself, when it first needs it."""

    def __init__(self, make: Callable[[], ValueT], first: ValueT | None = None) -> None:
        self._make = make
        self._made = [] if first is None else [first]
        _all.add(self)

    def get(self) -> ValueT:
        if not self._made:
            # Of threads that race here, all get the first one's.
            self._made.append(self._make())
            del self._made[1:]
        return self._made[0]

    def _disown(self) -> None:
        # Never freed, not even at exit: an engine's destructor would wait for threads that only the parent has.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._made))
        self._made = []


_all: weakref.WeakSet[PerProcess] = weakref.WeakSet()


def _disown_all() -> None:
    for value in _all:
        value._disown()


after_fork(_disown_all)
