"""One tool id of ``sys.monitoring``, which Python has from 3.12, for all of tpucluster."""

import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

_UNASSIGNED_IDS = (4, 3)  # Python sets the rest aside for debuggers, coverage and profilers.
_NAME = "tpucluster"

_api: Any = getattr(sys, "monitoring", None)

DISABLE = getattr(_api, "DISABLE", None)


def is_available() -> bool:
    return _tool() is not None


def listen(event: str, callback: Callable[..., object] | None) -> None:
    """``callback`` gets the event wherever it is switched on."""
    _api.register_callback(_tool(), getattr(_api.events, event), callback)


def switch(event: str, *, on: bool) -> None:
    """For all code."""
    before, bit = _api.get_events(_tool()), getattr(_api.events, event)
    _api.set_events(_tool(), before | bit if on else before & ~bit)


def set_events_of(code: CodeType, *events: str) -> None:
    _api.set_local_events(_tool(), code, sum(getattr(_api.events, event) for event in events))


def _tool() -> int | None:
    holders = {_api.get_tool(tool): tool for tool in _UNASSIGNED_IDS} if _api else {}
    if _NAME not in holders and None in holders:
        _api.use_tool_id(holders[None], _NAME)
    return holders.get(_NAME, holders.get(None))
