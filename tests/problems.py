"""Real messages, made by the code that words them."""

import resource
from dataclasses import replace
from unittest import mock

import pytest

from tpucluster import Cluster, TpuClusterError
from tpucluster._advice import ON_VMS
from tpucluster._detect.resolver import Resolver
from tpucluster._machine.file_limit import make_room_for
from tpucluster._rollcall import explain
from tpucluster._rollcall.listener import port_in_use_error
from tpucluster._rollcall.messages import Absent, Conflict, Hello, Release, TimedOut
from tpucluster._rollcall.peer import Unreachable
from tpucluster._rollcall.plan import Plan
from tpucluster._settings import Settings
from tpucluster._values.address import Address
from tpucluster._values.deadline import Deadline


def plan_for(rank, count=2, seconds=1, host="127.0.0.1", port=1, bind="::", **details):
    address = Address(host, port)
    cluster = Cluster(
        environment="manual", coordinator_address=str(address), num_processes=count, process_id=rank
    )
    hello = Hello(rank, count, **{"token": "token", "age": 10**9, **details})
    return Plan(cluster, hello, address, Address(bind, port), Deadline(seconds), ON_VMS)


def one_of_each():
    plan = plan_for(1)
    for reason in ("dns", "refused", "dropped", "unresponsive"):
        yield explain.failure(plan, Unreachable(reason))
    yield explain.failure(plan_for(0), Unreachable("refused"))
    for reason in ("rank", "count", "version", "earlier-run"):
        yield explain.failure(plan, Conflict(reason, replace(plan.hello, rank=0), plan.hello))
    yield explain.failure(plan, TimedOut(Absent(((0, 0),), 1)))
    yield from explain.reservations(plan, Release(abandoned=True), {})
    yield port_in_use_error(1)
    down = {"GCE_METADATA_IP": "127.0.0.1:1", "TPUCLUSTER_METADATA_DEADLINE": "0.01"}
    for environ in (down, {"TPU_SKIP_MDS_QUERY": "1"}):
        with Resolver(Settings({"JAX_FORCE_TPU_INIT": "1", **environ})) as resolver:
            yield pytest.raises(TpuClusterError, resolver.cluster).value
    with mock.patch.object(resource, "getrlimit", return_value=(64, 64)):
        yield pytest.raises(TpuClusterError, make_room_for, 100).value
