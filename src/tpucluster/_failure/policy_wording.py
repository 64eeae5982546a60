"""The policy as `tpucluster status` shows it, under the names of the options of `run`."""

import shlex

from tpucluster._failure.policy import Policy


def policy_as_json(policy: Policy) -> dict[str, object]:
    """These fields are public. What is off or not set is None."""
    return {
        "max_restarts": policy.max_restarts,
        "exit_after": policy.exit_after,
        "stall_warn": policy.stall_warn,
        "stall_exit": policy.stall_exit,
        "retry_status": policy.retry_status,
        "retry_on": ",".join(policy.retry_on) or None,
        "report": policy.report_path or None,
        "run_id": policy.run_id or None,
        "timeout": policy.timeout,
        "compare": policy.compare,
    }


def policy_in_words(policy: Policy) -> str:
    values = {**policy_as_json(policy), "max_restarts": policy.max_restarts or None}
    options = [
        f"--{name.replace('_', '-')} {_as_typed(name, value)}"
        for name, value in values.items()
        if value is not None
    ]
    return f"In force: {' '.join(options)}{'' if policy.may_end else '. Nothing is ended'}."


def _as_typed(name: str, value: object) -> str:
    is_time = name in ("exit_after", "stall_warn", "stall_exit", "timeout")
    if not (is_time and isinstance(value, int | float)):
        return shlex.quote(str(value))
    return f"{value / 60:g}m" if value and value % 60 == 0 else f"{value:g}s"
