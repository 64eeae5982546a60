"""Keeps the tests and their child processes on loopback, and stands in for DNS.

Children load it through PYTHONPATH. A refusal is also written to the file that LOOPBACK_GUARD_LOG
names, so that code which swallows the exception still fails its test.
"""

import ipaddress
import os
import socket
import sys
import time

RESOLVING_SUFFIXES = (".svc", ".run", ".test")


class OutsideTargetError(BaseException):
    pass


def is_local(host):
    if host in (None, "", "localhost"):
        return True
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def audit(event, args):
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg"):
        host = args[1][0] if isinstance(args[1], tuple) else None
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        host = args[0]
    else:
        return
    if not is_local(host):
        if log := os.environ.get("LOOPBACK_GUARD_LOG"):
            with open(log, "a") as file:
                file.write(f"{event} {host}\n")
        raise OutsideTargetError(host)


def stand_in(host):
    if not isinstance(host, str):
        return host
    if host == "metadata.google.internal" and os.environ.get("METADATA_NAME_IS_MOCKED"):
        return "127.0.0.1"  # For Ray, in a network namespace that has a mock there.
    if host.startswith("stuck"):
        time.sleep(30)
    if host.startswith(("absent", "stuck")):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
    return "127.0.0.1" if host.endswith(RESOLVING_SUFFIXES) or host.startswith("group-") else host


def install():
    getaddrinfo, gethostbyname = socket.getaddrinfo, socket.gethostbyname
    socket.getaddrinfo = lambda host, *args, **kwargs: getaddrinfo(stand_in(host), *args, **kwargs)
    socket.gethostbyname = lambda host: gethostbyname(stand_in(host))
    sys.modules["libtpu"] = None  # It would call the metadata server from C++.
    sys.addaudithook(audit)


install()
if os.environ.get("FIT_JAX_TO_LOOPBACK"):  # For a process that the emulator does not start itself.
    from tpucluster.testing._worker import fit_jax_when_imported

    fit_jax_when_imported()
if not os.environ.get("ISOLATED"):  # Only in a pid namespace of its own may it end processes.
    sys.modules["tpucluster._cli.stop"] = None
