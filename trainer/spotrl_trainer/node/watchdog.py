"""Notices an environment that hangs in a task's own process. A runner has a watch of its own."""

import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any

from spotrl_contract.protocol.node_files import Outcome, Termination
from spotrl_trainer.node import tasks
from spotrl_trainer.node.failures import blame
from spotrl_trainer.node.mailbox import Mailbox

STARTING_S = 60  # Beside `limits.env_timeout`, for the imports that come with first use.

_is_on = False
_expected_by: dict[int, float] = {}  # By thread: when its call should have returned.


def start(mailbox: Mailbox, timeout_s: float, outcome: Outcome) -> None:
    """From here on, a hang ends the task with this outcome."""
    global _is_on
    _is_on = True

    def watch() -> None:
        while not threading.Event().wait(0.5):
            for thread, expected_by in list(_expected_by.items()):
                if time.monotonic() > expected_by + timeout_s:
                    stack = "".join(traceback.format_stack(sys._current_frames()[thread]))  # noqa: SLF001
                    reason = (
                        f"the environment hung for longer than limits.env_timeout{blame(stack)}"
                    )
                    tasks.end(mailbox, Termination(outcome=outcome, reason=reason, traceback=stack))

    threading.Thread(target=watch, daemon=True).start()


def watched(call: Callable[..., Any]) -> Callable[..., Any]:
    slowest_s = None

    def timed(*arguments: Any, **options: Any) -> Any:
        nonlocal slowest_s
        thread, started = threading.get_ident(), time.monotonic()
        _expected_by[thread] = started + (STARTING_S if slowest_s is None else 5 * slowest_s)
        try:
            return call(*arguments, **options)
        finally:
            del _expected_by[thread]
            slowest_s = max(slowest_s or 0, time.monotonic() - started)

    return timed if _is_on else call
