"""Runs the script of `tpucluster run` inside a ``try``.

Python has no hook for ``raise SystemExit``, and JAX's exit barrier would hide its status from the
supervisor for minutes. Its arguments are what would follow ``python``.
"""

import os
import sys

try:
    from tpucluster._startup import scripts
except ImportError:  # Under -S, -E or -I, Python may not have been told where the package is.
    sys.path.append(os.path.normpath(f"{__file__}/../../../.."))
    from tpucluster._startup import scripts

from tpucluster._startup import activation
from tpucluster._watch.exit import early, sys_exit

activation.enable()
sys_exit.leave_to_launcher()
pid = os.getpid()
del sys.orig_argv[-len(sys.argv)]
try:
    scripts.run_like_python(sys.argv[1:])
except BaseException as error:
    trace = error.__traceback__
    while trace and trace.tb_frame.f_code.co_filename in (__file__, scripts.__file__):
        trace = trace.tb_next
    error.__traceback__ = trace  # As Python alone would print it.
    if os.getpid() == pid and not sys_exit.is_clean(error):
        early.tell_of(error)
    del trace
    raise
