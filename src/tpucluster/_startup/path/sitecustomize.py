"""Does the work of tpucluster.pth where Python does not read that, as under `pip --target`.

`tpucluster run` puts this folder on PYTHONPATH. The module then takes the folder off ``sys.path``
again, and hands over to the installation's own ``sitecustomize``, if there is one.
"""

import importlib
import importlib.util
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))

sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
_self = sys.modules.pop(__name__)
try:
    if os.environ.get("TPUCLUSTER_ENABLE"):
        if importlib.util.find_spec("tpucluster") is None:
            sys.path.append(os.path.normpath(f"{_HERE}/../../.."))
        importlib.import_module("tpucluster._startup.activation").enable()
finally:
    if importlib.util.find_spec(__name__) is None:
        sys.modules[__name__] = _self
    else:
        importlib.import_module(__name__)
