"""Sampling this process's main thread, on the watch's own."""

import collections
import math
import threading

from tpucluster._base.text import LONGEST_NAME, fitted
from tpucluster._host.own_code import nearest_to_user, place_at
from tpucluster._watch import running_threads
from tpucluster._watch.sampling.messages import MOST_LINES, Profile, Share
from tpucluster._watch.timers import Timer

_PAUSE = 0.02
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2  # Uneven pauses cannot fall into step with a loop.


class Sampler:
    """Call ``advance`` when ``timer`` is due."""

    def __init__(self) -> None:
        self.timer = Timer()
        self._seconds_at = collections.defaultdict[tuple[str, str], float](float)
        self._last_look = 0.0
        self._looks = 0
        self._end = 0.0

    def start(self, seconds: float, now: float) -> None:
        self._seconds_at.clear()
        self._last_look = now
        self._end = now + seconds
        self.timer.start(min(now + _PAUSE, self._end))

    def advance(self, now: float) -> Profile | None:
        """Returns the profile when the time is over."""
        if not self.timer.expire(now):
            return None
        # By time and not by looks, since a call that holds the GIL keeps those from happening.
        self._seconds_at[_line_of_main_thread()] += now - self._last_look
        self._last_look = now
        self._looks += 1
        if now < self._end:
            pause = _PAUSE * (0.5 + self._looks * _GOLDEN_RATIO % 1)
            self.timer.start(min(now + pause, self._end))
            return None
        total = sum(self._seconds_at.values()) or 1
        longest = sorted(self._seconds_at.items(), key=lambda each: -each[1])[:MOST_LINES]
        return Profile(tuple(Share(*line, round(100 * time / total)) for line, time in longest))


def _line_of_main_thread() -> tuple[str, str]:
    frames = running_threads.stack_of(threading.main_thread().ident or 0)
    place = nearest_to_user(place_at(*frame) for frame in frames)
    if place is None:
        return "", ""
    return f"{place.path}:{place.line}", fitted(place.function, LONGEST_NAME)
