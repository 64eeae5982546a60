"""What JAX will take from Open MPI or Slurm, for code that cannot import JAX to ask it."""

import re

from tpucluster._base.address import Address
from tpucluster._base.settings import Settings
from tpucluster._base.sourced import Sourced
from tpucluster._detect.explicit import ExplicitValues

_SLURM = ("SLURM_JOB_ID", "SLURM_STEP_NODELIST", "SLURM_NTASKS", "SLURM_PROCID", "SLURM_LOCALID")
_OMPI = ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK")
_OMPI_URI = "OMPI_MCA_orte_hnp_uri"
_JOB_PORTS = range(61440, 65536)  # JAX picks one of these by the job's number.


def launcher_values(settings: Settings, explicit: ExplicitValues) -> dict[str, Sourced[str]]:
    """The arguments of initialize() that a launcher supplies, apart from those that were given."""
    if explicit.opts_in:
        return {}
    if all(map(settings.text, _OMPI)):
        count = _OMPI[0]
        rank = _OMPI[1]
        source = _OMPI_URI
        uri = re.match(r"(\d+).*?tcp6?://\[?(.+?)(?:[,\]]|:\d+$)", settings.text(source))
        host, job = (uri[2], int(uri[1]) // len(_JOB_PORTS)) if uri else ("", 0)
    elif all(map(settings.text, _SLURM)) and settings.text("SLURM_JOB_ID").isdecimal():
        count = "SLURM_NTASKS"
        rank = "SLURM_PROCID"
        source = "SLURM_STEP_NODELIST"
        nodes = re.match(r"([^,\[]*)\[?(\d*)", settings.text(source))
        host = "".join(nodes.groups() if nodes else ())
        job = int(settings.text("SLURM_JOB_ID"))
    else:
        return {}
    variables = {"num_processes": count, "process_id": rank}
    values = {name: Sourced(settings.text(each), each) for name, each in variables.items()}
    if host:
        port = "" if explicit.port_variable else f":{_JOB_PORTS[job % len(_JOB_PORTS)]}"
        values["coordinator_address"] = Sourced(f"{Address(host)}{port}", source)
    return {name: value for name, value in values.items() if not explicit.has(name)}
