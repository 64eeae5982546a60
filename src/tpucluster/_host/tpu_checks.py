"""Checks of the chips, their holders, and libtpu's lock and ports."""

import os
import re
import shlex

from tpucluster._base.advice import own_command
from tpucluster._base.settings import Settings
from tpucluster._base.text import counted
from tpucluster._host import libtpu_lock, paths, processes, tcp, tpu
from tpucluster._host.finding import NO_TPU, Finding

_MOST_HOLDERS_NAMED = 4


def check_machine(settings: Settings) -> Finding:
    found = tpu.find_chips()
    if not found:
        if tpu.is_tpu_host(settings) and not tpu.legacy_node(settings):
            message = "no TPU chips on the PCI bus, but JAX_FORCE_TPU_INIT is set"
            return Finding("warn", message, "unset JAX_FORCE_TPU_INIT")
        return Finding.of(tpu.no_tpu(settings))
    chips = f"TPU VM with {counted(len(found), f'{found[0].name} chip')}"
    nodes = tpu.device_nodes()
    if not nodes:
        runtime = found[0].runtime
        image = f"--version={runtime}" if runtime else "Google's OS image for this TPU"
        return Finding(
            "fail",
            f"{chips}, but no /dev/accel* or /dev/vfio/N device nodes",
            "Pass them to the container: docker run --privileged, or on GKE request "
            f"google.com/tpu. Outside one, create the VM with {image}, which has the driver.",
        )
    if locked := [str(node) for node in nodes if not os.access(node, os.R_OK | os.W_OK)]:
        fix = shlex.join(["sudo", "chmod", "a+rw", *locked])
        return Finding("fail", f"{chips}, but this user may not open {locked[0]}", fix)
    return Finding("ok", f"{chips} and {counted(len(nodes), 'device node')}")


def check_lock(settings: Settings) -> Finding:
    path = shlex.quote(str(paths.LIBTPU_LOCK))
    try:
        file = os.stat(paths.LIBTPU_LOCK)
    except FileNotFoundError:
        return Finding("ok", "no libtpu lock file") if tpu.is_tpu_host(settings) else NO_TPU
    except OSError:
        file = None
    if file is None or paths.read(paths.PROC / "locks") is None:
        return Finding("unknown", f"not allowed to look at who holds {path}", f"sudo lsof {path}")
    holder = libtpu_lock.lock_holder()
    matters = libtpu_lock.libtpu_takes_lock(settings)
    unused = "" if matters else " (with these variables, libtpu takes no lock)"
    if holder is not None and holder.pid == os.getpid():
        return Finding("ok", f"this process holds {path}")
    if holder is not None:
        held = libtpu_lock.held_lock(holder)
        return Finding("fail" if matters else "warn", held.cause + unused, held.fix, retryable=True)
    may_reopen = libtpu_lock.may_reopen_lock(file)
    if may_reopen and file.st_uid == os.geteuid():
        return Finding("ok", f"{path} is stale but yours, which is harmless")
    stale = f"{path} is stale, and belongs to user {processes.user_name(file.st_uid)}"
    if matters and not may_reopen:
        message = f'{stale}: nothing runs, yet libtpu will say "already in use"'
        return Finding("fail", message, f"sudo rm {path}")
    message = f"{stale}: it blocks users who cannot open it{unused}"
    return Finding("warn", message, f"sudo rm {path}")


def check_chip_holders(settings: Settings) -> Finding:
    nodes = [str(node) for node in tpu.device_nodes()]
    if not nodes or not tpu.find_chips():
        return Finding("skip", "no device nodes")
    holders = processes.holders_of(nodes)
    if others := [process for process in holders.visible if process.pid != os.getpid()]:
        named = others[:_MOST_HOLDERS_NAMED]
        rest = len(others) - len(named)
        more = f" and {rest} more" if rest else ""
        return Finding(
            "fail",
            f"the chips are in use by {', '.join(map(str, named))}{more}",
            own_command("stop") if rest else "; ".join(map(processes.Process.kill_command, named)),
            retryable=True,
        )
    lsof = shlex.join(["sudo", "lsof", *nodes])
    hidden = counted(holders.hidden, "process")
    if holders.hidden:
        return Finding("unknown", f"no visible holder, but not allowed to look at {hidden}", lsof)
    if reason := processes.why_some_are_unlisted():
        fix = f"Run this as root on the host, or there: {lsof}"
        return Finding("unknown", f"no visible holder, but {reason}", fix)
    return Finding("ok", "no process has the chips open")


def check_libtpu_ports(settings: Settings, error: str) -> Finding:
    """Who else listens on a port of libtpu's, or on one that its ``error`` could not bind."""
    is_of_binding = re.search("bind|listen|already in use|gRPC server", error, re.IGNORECASE)
    named = re.findall(r"(?::|port )(\d{4,5})\b", error) if is_of_binding else []
    for port in dict.fromkeys(
        [*map(int, named[:_MOST_HOLDERS_NAMED]), *tpu.libtpu_ports(settings)]
    ):
        listeners = tcp.listening_sockets(port)
        if not listeners or processes.has_open(os.getpid(), listeners):
            continue
        holder = next(iter(processes.holders_of(listeners).visible), processes.describe(0))
        fix = f"find it with `sudo ss -tanp 'sport = :{port}'` on the host, and stop it"
        if holder.pid:
            fix = f"if that is not needed, stop it (`{holder.kill_command()}`)"
        return Finding("fail", f"port {port}, which libtpu uses, is held by {holder}", fix)
    return Finding("ok", "libtpu's ports are free")
