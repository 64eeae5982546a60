"""Real messages, made by the code that words them."""

import resource
from dataclasses import replace
from unittest import mock

import pytest

from tpucluster import Cluster, TpuClusterError
from tpucluster._base.address import Address
from tpucluster._base.advice import ON_VMS
from tpucluster._base.deadline import Deadline
from tpucluster._base.settings import Settings
from tpucluster._bringup.rollcall import explain
from tpucluster._bringup.rollcall.guard import RankGuard
from tpucluster._bringup.rollcall.messages import (
    Absent,
    Conflict,
    ConflictKind,
    Destination,
    Hello,
    Note,
    NoteKind,
    Release,
    TimedOut,
)
from tpucluster._bringup.rollcall.peer import Symptom, Unreachable
from tpucluster._bringup.rollcall.plan import Plan
from tpucluster._bringup.rollcall.ports import port_in_use_error
from tpucluster._detect.resolver import Resolver
from tpucluster._net.dns import wait_for_name
from tpucluster._net.file_limit import make_room_for


def plan_for(rank, count=2, seconds=1, host="127.0.0.1", port=1, bind="::", **details):
    address = Address(host, port)
    cluster = Cluster(
        environment="manual", coordinator_address=str(address), num_processes=count, process_id=rank
    )
    hello = Hello(rank, count, **{"token": "token", "rank_source": "TPU_WORKER_ID", **details})
    return Plan(cluster, hello, address, Address(bind, port), seconds, ON_VMS)


def one_of_each():
    plan = plan_for(1)
    for reason in Symptom:
        yield explain.failure(plan, Unreachable(reason), 1)
    for met in (Symptom.OTHER_LAUNCH, Symptom.OTHER_RELEASE):
        yield explain.failure(plan, Unreachable(Symptom.REFUSED, mismatch=met), 1)
    yield explain.failure(plan_for(0), Unreachable(Symptom.REFUSED), 1)
    for reason in ConflictKind:
        yield explain.failure(plan, Conflict(reason, replace(plan.hello, rank=0), plan.hello), 1)
    yield explain.failure(plan, TimedOut(Absent(((0, 0),), 1)), 1)
    notes = tuple(Note(kind, (0,)) for kind in NoteKind)
    yield explain.failure(plan, TimedOut(Absent(((0, 0),), 1, notes=notes, noted=len(notes))), 1)
    yield explain.job_is_running(plan, 1)
    yield RankGuard(plan).rank_is_held()
    with pytest.raises(TpuClusterError) as unresolved:
        wait_for_name(Address("absent.svc", 1), Deadline(0), ON_VMS)
    yield unresolved.value
    yield from explain.warnings_after(plan, Release(Destination.JAX_ALONE), {})
    yield port_in_use_error(1)
    down = {"GCE_METADATA_IP": "127.0.0.1:1", "TPUCLUSTER_METADATA_DEADLINE": "0.01"}
    for environ in (down, {"TPU_SKIP_MDS_QUERY": "1"}):
        with Resolver(Settings({"JAX_FORCE_TPU_INIT": "1", **environ})) as resolver:
            yield pytest.raises(TpuClusterError, resolver.cluster).value
    with mock.patch.object(resource, "getrlimit", return_value=(64, 64)):
        yield pytest.raises(TpuClusterError, make_room_for, 100).value
