"""The roll call's connections, kept open so that a job's first failure is named on every host.

``coordinator`` (process 0) and ``process`` (every process) are state machines without I/O, and
``loops`` gives each a thread and its sockets. docs/architecture.md has the picture.
"""
