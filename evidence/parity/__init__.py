"""Generated pods, on JAX alone and under tpucluster. Wherever JAX succeeds, the two must agree."""
