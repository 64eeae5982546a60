"""For each line of input, one host of a case. Each is a fork, which saves importing JAX again."""

import stub_runtime  # isort: split

import io
import json
import logging
import os
import signal
import sys
import time
import traceback

import jax

import tpucluster
from tpucluster.testing import Fault, MetadataServer


def run(case, environ):
    os.environ.clear()
    os.environ.update({"TPUCLUSTER_ROLL_CALL": "0", **environ})
    logging.basicConfig(stream=(log := io.StringIO()))
    tpucluster.install()
    fault = Fault(**case["fault"]) if case.get("fault") else None
    with MetadataServer(case.get("attributes"), fault=fault) as server:
        os.environ["GCE_METADATA_IP"] = server.address
        start, report = time.monotonic(), {"port": stub_runtime.JAX_PORT}
        try:
            jax.distributed.initialize(**case.get("kwargs", {}))
            report["connection"] = list(stub_runtime.connection())
        except tpucluster.TpuClusterError as error:
            report["error"] = str(error)
        report["seconds"] = time.monotonic() - start
    return {**report, "log": log.getvalue(), "connections": [r.connection for r in server.requests]}


for line in sys.stdin:
    if (child := os.fork()) == 0:
        signal.alarm(100)
        try:
            print(json.dumps(run(*json.loads(line))), flush=True)
            os._exit(0)
        finally:
            traceback.print_exc()
            os._exit(1)
    if os.waitpid(child, 0)[1]:
        print("null", flush=True)
