"""tpucluster beside JAX alone, in one run."""
