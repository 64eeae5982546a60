"""The advice that differs between TPU VMs and Kubernetes. ``Settings.advice`` picks one."""

from typing import NamedTuple

WAIT_LONGER = "If a host is only slow, set TPUCLUSTER_TIMEOUT to more seconds."


class Advice(NamedTuple):
    start_every_host: str
    make_name_resolve: str
    give_host_list: str
    give_worker_id: str


ON_VMS = Advice(
    start_every_host="Run the same command on every host (gcloud compute tpus tpu-vm ssh "
    "--worker=all), then run `tpucluster doctor` on the missing ones.",
    make_name_resolve="Check that worker 0 exists, or set JAX_COORDINATOR_ADDRESS to its IP "
    "address.",
    give_host_list="Set TPU_WORKER_HOSTNAMES and TPU_WORKER_ID on every host, or unset any "
    "TPU_SKIP_MDS_QUERY (importing JAX sets it when JAX sees no chips).",
    give_worker_id="Give each process its own position in that list, counting from 0.",
)
IN_KUBERNETES = Advice(
    start_every_host="Check that all the job's pods are running (kubectl get pods), then read "
    "the missing pods' logs.",
    make_name_resolve="Check that pod 0 is running and that a headless Service matches the pods' "
    "subdomain, with publishNotReadyAddresses: true; hostNetwork pods also need "
    "dnsPolicy: ClusterFirstWithHostNet.",
    give_host_list="GKE sets TPU_WORKER_HOSTNAMES and TPU_WORKER_ID only for an Indexed Job with "
    "a subdomain and parallelism above 1. Use one, or set both yourself.",
    give_worker_id=f"{ON_VMS.give_worker_id} GKE does so for an Indexed Job that has a subdomain.",
)
