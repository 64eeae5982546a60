"""The variables that can change the program that a host compiles."""

import re

from tpucluster._base.settings import Settings
from tpucluster._compare.arguments import named_values

_OF_THE_PROGRAM = re.compile(r"(JAX|XLA|LIBTPU)_\w+|TPU_MEGACORE")
_WITH_FLAGS = ("XLA_FLAGS", "LIBTPU_INIT_ARGS")
# These say who a host is or what it records. The last are Kubernetes' links to Services.
_OF_THE_HOST = re.compile(
    "^[A-Z]+_([A-Z]+_)?(RANK|INDEX|PROCESS(ES|_[A-Z]+)?)$"
    "|COORDINATOR|_ADDRESS|LOCAL_DEVICE|VISIBLE_DEVICES|MTLS"
    "|DUMP|_LOG(_|S|GING|$)|VMODULE|TRACEBACK|PROFILER|PROFIL[A-Z]+_(DIR|PATH)"
    "|(COMPILATION|PERSISTENT)_CACHE|CACHE_(DIR|PATH|KEY|MISSES)"
    "|_SERVICE_HOST|_PORT(_|$)",
    re.IGNORECASE,
)


def program_variables(settings: Settings) -> dict[str, list[str]]:
    """Each name's values. A flag within a variable has a name such as "--flag in XLA_FLAGS"."""
    values = {}
    for name in filter(_OF_THE_PROGRAM.fullmatch, settings.environ):
        text = settings.text(name)
        if name in _WITH_FLAGS:
            flags = named_values(text.split())
            # The last one counts, and JAX adds its flags again in each child process.
            values.update({f"{flag} in {name}": given[-1:] for flag, given in flags.items()})
        elif text:
            values[name] = [text]
    return {name: given for name, given in values.items() if not _OF_THE_HOST.search(name)}
