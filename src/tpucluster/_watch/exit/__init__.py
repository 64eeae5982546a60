"""How this process ends.

``hooks`` give facts, and the ``machine`` turns them into actions without any I/O. The ``shell``
carries those out: it alone has the report written and the process ended.
"""
