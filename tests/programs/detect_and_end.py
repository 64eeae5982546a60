"""Calls detect() without JAX, and ends as its argument says."""

import sys

import tpucluster

try:
    tpucluster.detect()
except tpucluster.MetadataError:
    if sys.argv[1] == "uncaught":
        raise
if sys.argv[1] == "own_error":
    raise KeyError("the script's own")
