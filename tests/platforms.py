"""What the platform gives a host. The values are made up, in the shapes of public reports."""

KUBERNETES = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "TPU_SKIP_MDS_QUERY": "true"}
SLURM = {
    "SLURM_JOB_ID": "1",
    "SLURM_STEP_NODELIST": "node",
    "SLURM_NTASKS": "2",
    "SLURM_PROCID": "1",
    "SLURM_LOCALID": "0",
    "SLURM_STEP_NUM_NODES": "2",
}
OMPI = {"OMPI_COMM_WORLD_SIZE": "3", "OMPI_COMM_WORLD_RANK": "2", "OMPI_COMM_WORLD_LOCAL_RANK": "0"}


def gce(worker, hosts=4, *, endpoints=None, **tpu_env):
    keys = {"ACCELERATOR_TYPE": f"v4-{8 * hosts}", "IMAGE": "example/agent:1", "EMPTY": ""}
    keys.update({"HOST_BOUNDS": f"1,1,{hosts}", "WORKER_ID": worker, **tpu_env})
    triples = ",".join(f"unknown:unknown:127.0.1.{n + 1}" for n in range(hosts))
    return {
        "agent-worker-number": str(worker),
        "accelerator-type": f"v4-{8 * hosts}",
        "worker-network-endpoints": endpoints or triples,
        "tpu-env": "".join(f"{key}: '{value}'\n" for key, value in keys.items()),
    }


def megascale(slice_id, slices, coordinator="127.0.3.1:8080"):
    return {
        "MEGASCALE_COORDINATOR_ADDRESS": coordinator,
        "MEGASCALE_NUM_SLICES": str(slices),
        "MEGASCALE_SLICE_ID": str(slice_id),
    }


def gke(worker, hosts=4, job="job", **more):
    names = ",".join(f"{job}-{n}.svc" for n in range(hosts))
    return {**KUBERNETES, "TPU_WORKER_HOSTNAMES": names, "TPU_WORKER_ID": str(worker), **more}


def overrides(rank=9, count=16, address="127.0.5.1:7000"):
    return {
        "JAX_COORDINATOR_ADDRESS": address,
        "TPUCLUSTER_NUM_PROCESSES": str(count),
        "TPUCLUSTER_PROCESS_ID": str(rank),
    }
