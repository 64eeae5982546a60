"""Every process's side of the watch.

``loop`` has its thread and sockets, and ``movement`` and ``snapshots`` look at the process. The
rest is without I/O.
"""
