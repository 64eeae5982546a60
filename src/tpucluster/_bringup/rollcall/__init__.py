"""The hosts meet in Python, on the coordinator's port, before JAX's uninterruptible connect.

``roster`` (process 0) and ``peer`` (every process) are state machines without I/O. ``server`` and
``dialling`` give them sockets, and a ``Meeting`` owns all of that for one bring-up.
"""
