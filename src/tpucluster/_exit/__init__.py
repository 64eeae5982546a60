"""How this process ends.

``observe`` and ``sys_exit`` give facts, ``decide`` turns them into what to say and which status to
exit with, and ``act`` carries that out: it tells the watch, writes the ``report`` and exits.
"""
