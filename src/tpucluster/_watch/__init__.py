"""The roll call's connections, kept open so that a job's first failure is named on every host.

``hub`` (process 0) and ``witness`` (every process) are state machines without I/O. ``hub_server``
and ``watcher`` give them sockets.
"""
