"""What kind of machine this is, and what to tell someone on the wrong kind."""

from tpucluster._errors import Problem
from tpucluster._machine.chips import find_chips
from tpucluster._machine.jax_package import sees_tpu
from tpucluster._settings import Settings
from tpucluster._values.text import quoted


def is_tpu_host(settings: Settings) -> bool:
    # JAX honours JAX_FORCE_TPU_INIT whatever its value.
    return "JAX_FORCE_TPU_INIT" in settings.environ or bool(find_chips()) or sees_tpu()


def legacy_node(settings: Settings) -> Problem | None:
    sign = settings.first("KUBE_GOOGLE_CLOUD_TPU_ENDPOINTS", "COLAB_TPU_ADDR", "XRT_TPU_CONFIG")
    name = settings.first("TPU_NAME")
    if sign is None and name is not None and name.value.startswith("grpc://"):
        sign = name
    # PyTorch/XLA also sets XRT_TPU_CONFIG on ordinary machines, to a service of its own.
    if sign is None or sign.value.startswith("localservice;"):
        return None
    if sign.source == "KUBE_GOOGLE_CLOUD_TPU_ENDPOINTS" or settings.in_kubernetes:
        symptom = "NOT_FOUND: No ... device found"
        fix = "Run the job in a GKE TPU slice node pool, requesting google.com/tpu."
    else:
        symptom = "DEADLINE_EXCEEDED on port 8470"
        fix = "Switch to a TPU VM runtime and remove any call to colab_tpu.setup_tpu()."
    return Problem(
        f"This machine has no TPU chips: it points at a remote, legacy TPU Node ({sign.source} is "
        f'{quoted(sign.value, 60)}), hence "{symptom}". JAX cannot use TPU Nodes, and Google '
        "ended them in April 2025.",
        fix,
    )


def no_tpu(settings: Settings) -> Problem:
    if legacy := legacy_node(settings):
        return legacy
    if settings.text("CLOUD_SHELL").lower() == "true":
        return Problem(
            "This is Cloud Shell, which has no TPU chips and no /dev/accel*.",
            "Run this on the TPU VM: "
            "gcloud compute tpus tpu-vm ssh TPU_NAME --worker=all --command='tpucluster doctor'",
        )
    return Problem(
        "This is not a TPU host: there are no TPU chips on the PCI bus.",
        "Run this on a TPU VM or in a GKE TPU pod, or try: tpucluster simulate",
    )
