"""Every process's side of the watch.

``driver`` has its thread and sockets, and ``movement`` and ``snapshots`` look at the process. The
rest is without I/O.
"""
