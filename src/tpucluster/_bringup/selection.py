"""Choosing the cluster class that JAX would choose, and taking its answers.

JAX calls class methods, which have no argument through which to reach the bring-up. So the
selection under way is kept in a context variable, and every class shares its one resolver.
"""

import contextvars
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tpucluster._base.log import warn
from tpucluster._base.sourced import Sourced
from tpucluster._detect.explicit import OVERRIDES
from tpucluster._detect.resolver import Resolver
from tpucluster._errors import ClusterNotFoundError, Problem
from tpucluster._host.tpu import legacy_node

_GETTERS = {
    "coordinator_address": "get_coordinator_address",
    "num_processes": "get_process_count",
    "process_id": "get_process_id",
}
current: contextvars.ContextVar["Selection | None"] = contextvars.ContextVar("tpu", default=None)


class Selection:
    """The choice of a cluster class for one bring-up. It is current inside a ``with`` block."""

    def __init__(self, resolver: Resolver) -> None:
        self.resolver = resolver
        self.chosen: Any = None
        self.names_coordinator = False
        self._is_left_to_jax = False

    def __enter__(self) -> "Selection":
        self._token = current.set(self)
        return self

    def __exit__(self, *exc_info: object) -> None:
        current.reset(self._token)
        self.resolver.__exit__()

    @property
    def is_ours(self) -> bool:
        """Whether tpucluster is starting this job, and has not left it to JAX."""
        return not self._is_left_to_jax and (self.chosen is not None or self.resolver.applies)

    def choose(self, registry: Sequence[Any], ours: Sequence[Any], method: str | None) -> bool:
        """Choose the class. Returns whether it is one of ours, or any on a TPU host."""
        on_tpu = self.resolver.on_tpu
        if method:
            found = next((cls for cls in registry if getattr(cls, "name", None) == method), None)
        elif self.resolver.explicit.opts_in:
            found = ours[0]
        else:
            last = max((i for i, cls in enumerate(registry) if on_tpu or cls in ours), default=-1)
            asked = [c for c in registry[: last + 1] if not getattr(c, "opt_in_only_method", False)]
            found = next((cls for cls in asked if cls.is_env_present()), None)
        self.chosen = found if on_tpu or found in ours else None
        # JAX's TPU classes wait for a name that they supply to resolve. Its others do not.
        is_given = self.resolver.explicit.has("coordinator_address")
        self.names_coordinator = found in ours and not is_given
        return self.chosen is not None

    def take_answers(self, timeout: int) -> Resolver:
        """Ask the getters that the chosen class defines itself, and leave the rest to ours."""
        port = self.resolver.explicit.port_variable
        options = {"timeout_secs": timeout, "override_coordinator_port": port and port.value}
        answers = {}
        for name, getter_name in _GETTERS.items():
            getter = getattr(self.chosen, getter_name)
            is_ours = getattr(getter, "__module__", "") == "tpucluster.clusters"
            if getter and not is_ours and not self.resolver.explicit.has(name):
                accepted = _accepted(getter, options) if name == "coordinator_address" else {}
                source = f"{self.chosen.__name__}.{getter_name}()"
                answers[name] = Sourced(getter(**accepted), source)
        if answers:
            self.resolver = self.resolver.completed_by(answers)
        return self.resolver

    def leave_to_jax(self, connect: Callable[[], None]) -> None:
        """Let JAX connect by itself. If it finds no cluster either, say why."""
        self._is_left_to_jax = True
        try:
            connect()
        except ValueError as error:
            if "be defined" in str(error):
                self._explain_undetected(error)
            raise

    def _explain_undetected(self, error: ValueError) -> None:
        explicit = self.resolver.explicit
        if self.resolver.on_tpu:
            try:
                self.resolver.cluster()
            except ClusterNotFoundError as reason:
                # Logged as well, because scripts catch JAX's ValueError and go on with one process.
                warn(reason)
                self._is_left_to_jax = False
                problem = Problem.of(reason)
                lines = (problem.message, f"(JAX: {error})")
                raise ClusterNotFoundError(*lines, fix=problem.fix) from None
        elif legacy := legacy_node(self.resolver.settings):
            warn(legacy)
        elif own := explicit.own_override:
            unset = " and ".join(name for key, name in OVERRIDES.items() if not explicit.has(key))
            warn(f"off a TPU host, {own.source} needs {unset} too")


def _accepted(getter: Callable[..., Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of ``options`` that the getter takes. JAX has added them over time."""
    accepted = inspect.signature(getter).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in accepted.values())
    return {name: value for name, value in options.items() if takes_any or name in accepted}
