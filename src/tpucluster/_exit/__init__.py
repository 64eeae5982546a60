"""How this process ends.

``hooks`` give facts, and the ``machine`` turns them into actions without any I/O. The ``shell``
carries those out: it alone writes the ``report`` and calls ``os._exit``.
"""
