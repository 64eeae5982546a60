"""Ways in which a pod's settings differ from the platform's own. Each changes one host in place."""

from dataclasses import dataclass, field

from tpucluster.testing import Fault


@dataclass
class Host:
    rank: int
    count: int
    worker: int
    peers: list
    env: dict
    attributes: dict
    arguments: dict = field(default_factory=dict)
    fault: Fault | None = None


VARIATIONS = []


def variation(function):
    VARIATIONS.append(function)


@variation
def the_pods_list_in_a_variable(host, rng):
    host.env["TPU_WORKER_HOSTNAMES"] = ",".join(host.peers)
    if worker := rng.choice([None, str(host.worker), "0"]):
        host.env.setdefault("TPU_WORKER_ID", worker)


@variation
def another_list_in_a_variable(host, rng):
    host.env.setdefault("TPU_WORKER_HOSTNAMES", "localhost")
    host.env.setdefault("TPU_WORKER_ID", "0")


@variation
def process_addresses(host, rng):
    listed = [f"{peer}:8471" for peer in host.peers]
    host.env.update(TPU_PROCESS_ADDRESSES=",".join(listed), TPU_WORKER_ID=str(host.worker))


@variation
def a_task_id(host, rng):
    host.env["CLOUD_TPU_TASK_ID"] = str(rng.choice([0, host.worker]))


@variation
def bounds_of_ones(host, rng):
    host.env[rng.choice(["TPU_PROCESS_BOUNDS", "TPU_HOST_BOUNDS"])] = "1,1,1"


@variation
def bounds_of_ones_beside_an_argument(host, rng):
    host.env["TPU_PROCESS_BOUNDS"] = "1,1,1"
    name, value = rng.choice([("num_processes", host.count), ("process_id", host.rank)])
    host.arguments[name] = value


@variation
def some_arguments(host, rng):
    for name, value in {"num_processes": host.count, "process_id": host.rank}.items():
        if rng.random() < 0.6:
            host.arguments[name] = value


@variation
def a_given_address(host, rng):
    address = rng.choice(
        ["first.svc:7000", "127.0.9.1:7000", "dns:///first.svc:7000", "unix:/run/jax"]
    )
    if rng.random() < 0.5:
        host.arguments["coordinator_address"] = address
    else:
        host.env["JAX_COORDINATOR_ADDRESS"] = address


@variation
def other_arguments(host, rng):
    options = [("local_device_ids", [0]), ("local_device_ids", 0), ("initialization_timeout", 1)]
    host.arguments.update([rng.choice([*options, ("coordinator_bind_address", "0.0.0.0:7000")])])


@variation
def a_port(host, rng):
    host.env["JAX_COORDINATOR_PORT"] = "9000"


@variation
def slices_in_variables(host, rng):
    slices, slice_id = host.count // len(host.peers), host.rank // len(host.peers)
    host.env.update(MEGASCALE_NUM_SLICES=str(slices), MEGASCALE_SLICE_ID=str(slice_id))
    host.env["MEGASCALE_COORDINATOR_ADDRESS"] = rng.choice(["127.0.0.1", "127.0.0.1:8080"])


@variation
def slurm(host, rng):
    host.env.update(SLURM_JOB_ID="77", SLURM_STEP_NODELIST="group-[1-9]", SLURM_LOCALID="0")
    host.env.update(SLURM_NTASKS=str(host.count), SLURM_PROCID=str(host.count - 1 - host.rank))


@variation
def a_passing_status(host, rng):
    host.fault = Fault(rng.choice([301, 400, 403, 404, 429, 500, 503]), count=rng.randint(1, 2))


@variation
def tpu_env_keeps_failing(host, rng):
    host.fault = Fault(rng.choice([403, 503]), key="tpu-env")


@variation
def a_container_that_may_not_ask(host, rng):
    host.env.update(TPU_WORKER_HOSTNAMES=",".join(host.peers), TPU_WORKER_ID=str(host.worker))
    host.fault = Fault(rng.choice([403, 404]))


@variation
def skipping_metadata(host, rng):
    host.env.update(TPU_WORKER_HOSTNAMES=",".join(host.peers), TPU_WORKER_ID=str(host.worker))
    host.env["TPU_SKIP_MDS_QUERY"] = rng.choice(["1", "true"])


@variation
def padded_numbers(host, rng):
    for name in ("TPU_WORKER_ID", "MEGASCALE_SLICE_ID", "MEGASCALE_NUM_SLICES"):
        if name in host.env:
            host.env[name] = rng.choice([" {}", "{}\n", "0{}", "+{}"]).format(host.env[name])
