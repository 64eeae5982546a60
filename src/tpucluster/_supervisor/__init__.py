"""`tpucluster run` as the command's parent: why a process died, a certain end, and a restart.

``parent`` starts the command, passes signals on and reaps, on the main thread and with few imports.
All else runs on other threads, so that a fault in it cannot harm the command. ``machine`` decides
for this host, and ``hub``, on worker 0, gives the job's failures one order. Neither does any I/O.
Nothing here imports JAX.
"""
