"""The rows of the table of differences, each with what it makes of a host's answer.

A row has a condition on the host's settings, and changes the view from which its answer follows.
None of this uses tpucluster's resolver.
"""

import itertools
from dataclasses import dataclass

from tpucluster._host.packages import installed_version, numbers

IGNORES_PORT = numbers(installed_version("jax")) < (0, 8, 1)
ROWS = {}


@dataclass
class View:
    first: str  # Of its slice's list.
    size: int
    place: int
    slices: int
    slice_id: int
    port: str | None = None
    error: str | None = None


def row(text, applies):
    return lambda change: ROWS.setdefault(text, (applies, change))


def has_list(host):
    return "TPU_WORKER_HOSTNAMES" in host.env or "TPU_PROCESS_ADDRESSES" in host.env


def has_list_of_one(host):
    is_used = "TPU_PROCESS_ADDRESSES" not in host.env
    return is_used and host.env.get("TPU_WORKER_HOSTNAMES") == "localhost"


def is_alone_by_bounds(host):
    bounds = host.env.get("TPU_PROCESS_BOUNDS") or host.env.get("TPU_HOST_BOUNDS")
    is_told = host.arguments.keys() & {"num_processes", "process_id"} or host.count > len(
        host.peers
    )
    return bounds == "1,1,1" and not has_list(host) and not is_told


@row("A list in a variable differs from metadata's", has_list_of_one)
def uses_the_variable(view, host):
    view.first, view.size, view.place = "localhost", 1, int(host.env["TPU_WORKER_ID"])


@row("`CLOUD_TPU_TASK_ID` is set", lambda host: "CLOUD_TPU_TASK_ID" in host.env and has_list(host))
def uses_the_task_id(view, host):
    view.place = int(host.env["CLOUD_TPU_TASK_ID"])


@row("The bounds are `1,1,1`, and no exception applies", is_alone_by_bounds)
def runs_alone(view, host):
    view.first, view.size, view.place = "127.0.0.1", 1, 0


@row(
    "`TPU_SKIP_MDS_QUERY` is set",
    lambda host: "TPU_SKIP_MDS_QUERY" in host.env and "MEGASCALE_NUM_SLICES" not in host.env,
)
def sees_one_slice(view, host):
    view.slices, view.slice_id = 1, 0


@row(
    "`JAX_COORDINATOR_PORT` is set, before JAX 0.8.1",
    lambda host: IGNORES_PORT and "JAX_COORDINATOR_PORT" in host.env and not given_address(host),
)
def uses_the_port(view, host):
    view.port = host.env["JAX_COORDINATOR_PORT"]


@row("`tpu-env` keeps failing", lambda host: host.fault and host.fault.key == "tpu-env")
def raises(view, host):
    view.error = "MetadataError"


def given_address(host):
    return host.arguments.get("coordinator_address") or host.env.get("JAX_COORDINATOR_ADDRESS")


def expected(hosts, stock, default_port):
    """For each set of rows that this pod falls under, every host's answer."""
    rows = [text for text, (applies, _) in ROWS.items() if all(map(applies, hosts))]
    return [
        (
            some,
            [answer(host, some, jax, default_port) for host, jax in zip(hosts, stock, strict=True)],
        )
        for number in range(1, len(rows) + 1)
        for some in itertools.combinations(rows, number)
    ]


def answer(host, rows, stock, default_port):
    size = len(host.peers)
    view = View(host.peers[0], size, host.worker, host.count // size, host.rank // size)
    for text in rows:
        ROWS[text][1](view, host)
    if view.error:
        return view.error
    count = host.arguments.get("num_processes", view.size * view.slices)
    rank = host.arguments.get("process_id", view.slice_id * view.size + view.place)
    if "SLURM_JOB_ID" in host.env:
        return f"{stock[0].partition(':')[0]}:{view.port}" if count > 1 else stock[0], *stock[1:]
    if rank >= count or (view.place >= view.size and "process_id" not in host.arguments):
        return "ConfigurationError"
    has_megascale = view.slices > 1 or "MEGASCALE_COORDINATOR_ADDRESS" in host.env
    port = view.port or host.env.get("JAX_COORDINATOR_PORT", default_port)
    address = given_address(host) or f"{'127.0.0.1' if has_megascale else view.first}:{port}"
    address = address.removeprefix("dns:///")
    return address if count > 1 else address.rpartition(":")[0], count, rank
