"""``detect()``, and any other detection outside a bring-up."""

import contextlib
from collections.abc import Iterator

from tpucluster._base.settings import Settings
from tpucluster._base.tracebacks import without_our_frames
from tpucluster._detect.cluster import Cluster
from tpucluster._detect.resolver import (
    Resolver,
)
from tpucluster._errors import TpuClusterError


@without_our_frames
def detect() -> Cluster:
    """Work out this process's place in its job, without importing JAX or waiting for a peer.

    Raises NotOnTpuError off a TPU host, and another TpuClusterError rather than guess.
    """
    with outside_a_bring_up() as resolver:
        resolver.require_tpu()
        return resolver.cluster()


@contextlib.contextmanager
def outside_a_bring_up() -> Iterator[Resolver]:
    """Yield a new resolver. If its error ends the script, that counts as a failed bring-up."""
    try:
        with Resolver(Settings()) as resolver:
            yield resolver
    except TpuClusterError:
        expect_failure()
        raise


def expect_failure() -> None:
    """An error of ours is on its way. If a variable asks, see whether it ends the process."""
    if Settings().first("TPUCLUSTER_RETRY_STATUS", "TPUCLUSTER_REPORT"):
        from tpucluster._watch.exit.shell import this_process

        this_process.expect_failure()
