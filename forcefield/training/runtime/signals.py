"""Putting off Ctrl-C and SIGTERM until the run is in a state that can be saved."""

import signal
import threading
from typing import Any, Self


class StopRequest:
    """Within its block, the first such signal only sets `is_made`. It takes effect when the block ends."""

    def __init__(self) -> None:
        self._received: int | None = None
        self._handlers: dict[int, Any] = {}

    @property
    def is_made(self) -> bool:
        return self._received is not None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # no other may set a handler
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._handlers[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if self._received is not None:
            signal.raise_signal(self._received)

    def _note(self, number: int, _: object) -> None:
        self._received = number
        # A second Ctrl-C acts at once. SIGTERM often comes twice, from a scheduler and from torchrun.
        if number == signal.SIGINT:
            signal.signal(number, self._handlers[number])
