"""Leads a session, and runs the words in WORDS as the foreground job, as a user's own shell would.

On the descriptor that its argument names, it writes the job's pid and then its status.
"""

import json
import os
import signal
import subprocess
import sys
import time

LIFETIME = 300


def become_foreground_job():
    os.setpgrp()
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    if os.isatty(0):
        os.tcsetpgrp(0, os.getpgrp())
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)


job = subprocess.Popen(json.loads(os.environ["WORDS"]), preexec_fn=become_foreground_job)
os.chdir(os.sep)
with open(int(sys.argv[1]), "w", buffering=1) as news:
    print(job.pid, file=news)
    print(job.wait(LIFETIME), file=news)
time.sleep(LIFETIME)  # Its end would hang the terminal up.
