"""How tpucluster gets into a process that does not call install(), and how a script is run."""
