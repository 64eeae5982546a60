"""Does what its arguments name, connects, and prints its rank once everyone has."""

import ctypes
import gc
import multiprocessing
import os
import socket
import sys
import threading
import time

import jax
from jax._src.distributed import global_state

from tpucluster._host.tcp import listening_sockets


def fork_while_waiting():
    def fork():
        while not listening_sockets(int(os.environ["JAX_COORDINATOR_PORT"])):
            time.sleep(0.01)
        time.sleep(0.3)
        multiprocessing.get_context("fork").Process(target=show_sockets, daemon=True).start()

    def show_sockets():
        ours = [each for each in gc.get_objects() if type(each) is socket.socket]
        print(
            "forked with", sum(each.fileno() >= 0 for each in ours) - 1, flush=True
        )  # One is the emulator's.
        time.sleep(60)

    threading.Thread(target=fork, daemon=True).start()


def hold_the_gil():
    def hold():
        while global_state.client is None:
            time.sleep(0.3)
            if listening_sockets(int(os.environ["JAX_COORDINATOR_PORT"])):
                print("holding", flush=True)
                ctypes.PyDLL(None).sleep(4)

    threading.Thread(target=hold, daemon=True).start()


def resolve_slowly():
    real = socket.getaddrinfo
    socket.getaddrinfo = lambda host, *a, **k: (
        time.sleep(13 * (host == "localhost")) or real(host, *a, **k)
    )


def resolve_to_both_families():
    real = socket.getaddrinfo

    def both(host, *args, **kwargs):
        hosts = ["::1", "127.0.0.1"] if host == "localhost" else [host]
        return [record for each in hosts for record in real(each, *args, **kwargs)]

    socket.getaddrinfo = both


def be_recoverable():
    jax.config.update("jax_enable_recoverability", True)


for name in sys.argv[1:]:
    globals()[name]()
jax.distributed.initialize()
print("connected as", global_state.process_id, flush=True)
if "be_recoverable" in sys.argv:
    time.sleep(60)
