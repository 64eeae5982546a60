"""tpucluster run"""

import sys

import tpucluster
from tpucluster._errors import TpuClusterError
from tpucluster._jax.activation import after_import
from tpucluster._jax.launch import check_command, run_like_python
from tpucluster._settings import Settings


def run(command: list[str]) -> int:
    if command[:1] == ["--"]:
        command = command[1:]
    try:
        check_command(command)
        Settings().flag("TPUCLUSTER_DISABLE", default=False)  # Or it would fail `import jax`.
    except TpuClusterError as error:
        print(f"tpucluster: {error}", file=sys.stderr)
        return 2
    # Importing JAX now would freeze its settings before the script has set its own.
    after_import("jax", tpucluster.install)
    return run_like_python(command)
