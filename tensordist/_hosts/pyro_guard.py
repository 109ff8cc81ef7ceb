"""Refusing a distribution that reaches a Pyro site without `to_pyro()`.

At an observed or replayed site Pyro only calls `log_prob`, and its plates skip classes that are not its own.
So a bare distribution could be counted once for a whole plate, and nothing that it defines could tell.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

from tensordist._core.distribution import NOT_FOR_PYRO, TensorDistribution


def guard_sites() -> None:
    """If Pyro is loaded, put the check in the one function that all its sites pass through."""
    runtime: Any = sys.modules.get("pyro.poutine.runtime")
    process = getattr(runtime, "default_process_message", None)
    if process is None or hasattr(process, "refuses_bare_distributions"):
        return

    @functools.wraps(process)
    def checked(message: Any) -> Any:
        fn = message["fn"]
        if isinstance(fn, TensorDistribution):
            raise TypeError(f"at site {message['name']!r}: {NOT_FOR_PYRO.format(type(fn).__name__)}")
        adapters: Any = sys.modules.get("tensordist._hosts.pyro")
        if adapters is not None and message.get("is_observed"):  # Pyro masks only after log_prob.
            message["fn"] = adapters.observing(fn, message.get("mask"))
        return process(message)

    checked.refuses_bare_distributions = True  # type: ignore[attr-defined]
    runtime.default_process_message = checked
