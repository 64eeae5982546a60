"""The line of tpucluster.pth, for Python 3.15 and later, which read tpucluster.start instead.

That file can hold no condition, so this loads in every process and stays outside the package.
"""

import os


def start() -> None:
    if os.environ.get("TPUCLUSTER_ENABLE", "").strip() not in ("", "0"):
        from tpucluster._startup.activation import enable

        enable()
