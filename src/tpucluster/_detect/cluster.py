"""The result of detection."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Cluster:
    """This process's place in its job.

    ``environment`` is ``"gce"``, ``"gce-multislice"``, ``"gke"``, or ``"manual"`` when the values
    were given and not detected. Slice fields that nothing called for are None, and ``hosts`` is
    then empty. ``sources`` maps a field's name to where its value came from; it takes no part in
    comparisons.
    """

    __module__ = "tpucluster"

    environment: str
    coordinator_address: str
    num_processes: int
    process_id: int
    num_slices: int | None = None
    slice_id: int | None = None
    process_id_in_slice: int | None = None
    hosts: tuple[str, ...] = ()  # One for each process of this slice, in rank order.
    sources: Mapping[str, str] = field(default_factory=dict, compare=False)
