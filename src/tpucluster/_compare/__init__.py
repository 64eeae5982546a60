"""Whether the hosts run the same thing: own code, versions, arguments and variables.

Each process takes an ``inventory`` and sends its digests to process 0. If those differ, process 0's
``comparison`` asks a few hosts for their items, and ``wording`` says what is odd. The roll call
does that once, and the watch does it again when a process has imported more.
"""
