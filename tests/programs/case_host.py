"""One host of a case, given as JSON. Prints what came of initialize()."""

import stub_runtime  # isort: split

import json
import os
import sys
import time

import jax

import tpucluster
from tpucluster.testing import Fault, MetadataServer

case = json.loads(sys.argv[1])
tpucluster.install()
fault = Fault(**case["fault"]) if case.get("fault") else None
with MetadataServer(case.get("attributes"), fault=fault) as server:
    os.environ["GCE_METADATA_IP"] = server.address
    start, report = time.monotonic(), {"port": stub_runtime.JAX_PORT}
    try:
        jax.distributed.initialize(**case.get("kwargs", {}))
        report["connection"] = stub_runtime.connection()
    except tpucluster.TpuClusterError as error:
        report["error"] = str(error)
    report["seconds"] = time.monotonic() - start
print(json.dumps({**report, "connections": [r.connection for r in server.requests]}))
