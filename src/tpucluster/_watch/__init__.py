"""The roll call's connections, kept open so that a job's first failure is named on every host.

``process`` is every process's side, and ``coordinator`` is process 0's. Each has a state machine
without I/O, and a driver that gives it a thread and sockets. ``wording`` has all that they say.
docs/architecture.md has the picture.
"""
