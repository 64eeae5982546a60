"""Takes pictures while threads return from a function, and counts the locals that outlive it."""

import sys
import threading
import weakref

from tpucluster._watch import running_threads

done = threading.Event()
survivors = []


class Weights:
    pass


def step():
    weights = Weights()
    for _ in range(50):
        reference = weakref.ref(weights)
    return reference


def train():
    for _ in range(10**8):
        if step()() is not None:
            survivors.append(True)
        if done.is_set():
            return


sys.addaudithook(lambda event, arguments: None)
sys.setswitchinterval(1e-6)
for _ in range(3):
    threading.Thread(target=train, daemon=True).start()
seen = set()
for _ in range(1000):
    for thread in running_threads.program_threads():
        seen.update(place.function for place in thread.places)
done.set()
print("seen" if "step" in seen else "not seen", len(survivors))
