"""`tpucluster status --sample`: where each process's main thread spends its time.

Each process's ``sampler`` measures that. The coordinator puts those that are alike into ``groups``,
so that a straggler stands out.
"""
