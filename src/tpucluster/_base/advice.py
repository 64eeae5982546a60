"""Advice that depends on the launcher, and commands that can be typed on this host."""

import shlex
import shutil
import sys
from collections.abc import Mapping
from typing import NamedTuple

WAIT_LONGER = (
    "If a host is only slow, raise TPUCLUSTER_TIMEOUT, or the --timeout of `tpucluster run`."
)


class Advice(NamedTuple):
    """The fixes whose commands depend on how the job was launched."""

    run_everywhere: str
    make_name_resolve: str
    give_host_list: str
    give_worker_id: str


ON_VMS = Advice(
    run_everywhere="Run the same command on every host (gcloud compute tpus tpu-vm ssh "
    "--worker=all).",
    make_name_resolve="Check that worker 0 exists, or set JAX_COORDINATOR_ADDRESS to its IP "
    "address.",
    give_host_list="Set TPU_WORKER_HOSTNAMES and TPU_WORKER_ID on every host, or unset any "
    "TPU_SKIP_MDS_QUERY (importing JAX sets it when JAX sees no chips).",
    give_worker_id="Give each process its own position in that list, counting from 0.",
)
IN_KUBERNETES = Advice(
    run_everywhere="Check that all the job's pods are running (kubectl get pods).",
    make_name_resolve="Check that pod 0 is running and that a headless Service matches the pods' "
    "subdomain, with publishNotReadyAddresses: true; hostNetwork pods also need "
    "dnsPolicy: ClusterFirstWithHostNet.",
    give_host_list="GKE sets TPU_WORKER_HOSTNAMES and TPU_WORKER_ID only for an Indexed Job with "
    "a subdomain and parallelism above 1. Use one, or set both yourself.",
    give_worker_id=f"{ON_VMS.give_worker_id} GKE does so for an Indexed Job that has a subdomain.",
)
IN_AN_INSTANCE_GROUP = ON_VMS._replace(
    run_everywhere="Run the same command on every instance of the group (gcloud compute "
    "instance-groups managed list-instances, then gcloud compute ssh for each)."
)
UNDER_SLURM = ON_VMS._replace(
    run_everywhere="Start the job with srun, and check that each of the step's tasks runs it."
)
UNDER_RAY = ON_VMS._replace(
    run_everywhere="Check that Ray has started every worker (ray status), and that each calls "
    "initialize()."
)


def own_command(name: str) -> str:
    """One of our commands as it can be typed here, even if it is not on the path."""
    program = ["tpucluster"] if shutil.which("tpucluster") else [sys.executable, "-m", "tpucluster"]
    return shlex.join([*program, name])


def stop_everywhere() -> str:
    return f"`{own_command('stop')}` on every host"


def run_alone(environ: Mapping[str, str], *, has_slices: bool = False) -> str:
    """Advice on the variables with which neither tpucluster nor libtpu waits for another host."""
    chips = environ.get("TPU_CHIPS_PER_HOST_BOUNDS", "").strip() or "2,2,1"
    variables = {"TPU_PROCESS_BOUNDS": "1,1,1", "TPU_CHIPS_PER_PROCESS_BOUNDS": chips}
    if any(map(environ.get, ("TPU_WORKER_HOSTNAMES", "TPU_PROCESS_ADDRESSES"))):
        variables.update(TPU_WORKER_HOSTNAMES="localhost", TPU_WORKER_ID="0")
    slices = ("MEGASCALE_NUM_SLICES", "MEGASCALE_SLICE_ID", "MEGASCALE_COORDINATOR_ADDRESS")
    others = ("TPU_PROCESS_ADDRESSES", "TPU_PROCESS_ADDRESSES_PATH", "JAX_COORDINATOR_ADDRESS")
    for name in (*slices, *others, "CLOUD_TPU_TASK_ID"):
        if environ.get(name) or (has_slices and name in slices):
            variables[name] = ""
    settings = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
    return f"If you meant to use this host alone instead, set `{settings}`."
