"""`tpucluster hardware-check`: trying on a real pod what only hardware can show."""
