"""The parity run of the parent: seeded commands, with and without `tpucluster run`."""
