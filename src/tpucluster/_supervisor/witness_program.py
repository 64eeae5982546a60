"""What a witness runs: it writes the number and the sender of every signal that it gets.

Python reads this from standard input, with those signals blocked. See ``signals``.
"""

import os
import signal

if __name__ == "__main__":
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    while True:
        info = signal.sigwaitinfo(blocked)
        os.write(1, b"%d %d\n" % (info.si_signo, info.si_pid))
