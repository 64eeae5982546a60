"""Whether this Python reads tpucluster.pth as it starts."""

import os
import site
import sys


def reads_our_pth() -> bool:
    user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    folders = [] if sys.flags.no_site else [*site.getsitepackages(), *user]
    return any(os.path.isfile(os.path.join(folder, "tpucluster.pth")) for folder in folders)
