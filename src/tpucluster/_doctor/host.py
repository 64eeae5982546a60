"""Checks of this host: its chips, who holds them, and the installed jax, jaxlib and libtpu."""

import importlib.metadata
import os
import shlex
import sys

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tpucluster._advice import own_command
from tpucluster._doctor.finding import NO_TPU, Finding, HostFacts
from tpucluster._machine import paths
from tpucluster._machine.packages import LIBTPU_PACKAGES, installed_version, numbers, same_release
from tpucluster._machine.processes import Process, holders_of, user_name, why_some_are_unlisted
from tpucluster._machine.tpu import (
    LockState,
    device_nodes,
    held_lock,
    inspect_lock,
    legacy_node,
    libtpu_takes_lock,
    no_tpu,
)
from tpucluster._values.text import counted

_MOST_HOLDERS_NAMED = 4
_OLDEST_JAX = "0.4.23"


def check_machine(host: HostFacts) -> Finding:
    if not host.chips:
        if host.resolver.on_tpu and not legacy_node(host.settings):
            return Finding(
                "warn",
                "no TPU chips on the PCI bus, but JAX_FORCE_TPU_INIT is set",
                "unset JAX_FORCE_TPU_INIT",
            )
        return Finding.of(no_tpu(host.settings))
    chips = f"TPU VM with {counted(len(host.chips), f'{host.chips[0].name} chip')}"
    nodes = device_nodes()
    if not nodes:
        runtime = host.chips[0].runtime
        image = f"--version={runtime}" if runtime else "Google's OS image for this TPU"
        return Finding(
            "fail",
            f"{chips}, but no /dev/accel* or /dev/vfio/N device nodes",
            "Pass them to the container: docker run --privileged, or on GKE request "
            f"google.com/tpu. Outside one, create the VM with {image}, which has the driver.",
        )
    if locked := [str(node) for node in nodes if not os.access(node, os.R_OK | os.W_OK)]:
        return Finding(
            "fail",
            f"{chips}, but this user may not open {locked[0]}",
            shlex.join(["sudo", "chmod", "a+rw", *locked]),
        )
    return Finding("ok", f"{chips} and {counted(len(nodes), 'device node')}")


def check_lock(host: HostFacts) -> Finding:
    lock, path = inspect_lock(), shlex.quote(str(paths.LIBTPU_LOCK))
    if lock.state is LockState.ABSENT:
        return Finding("ok", "no libtpu lock file") if host.resolver.on_tpu else NO_TPU
    if lock.state is LockState.HIDDEN:
        return Finding("unknown", f"not allowed to look at who holds {path}", f"sudo lsof {path}")
    if lock.state is LockState.STALE_OWN:
        return Finding("ok", f"{path} is stale but yours, which is harmless")
    if lock.holder is not None and lock.holder.pid == os.getpid():
        return Finding("ok", f"this process holds {path}")
    matters = libtpu_takes_lock(host.settings)
    unused = "" if matters else " (with these variables, libtpu takes no lock)"
    if lock.state is LockState.HELD:
        held = held_lock(lock)
        return Finding("fail" if matters else "warn", held.cause + unused, held.fix, retryable=True)
    stale = f"{path} is stale, and belongs to user {user_name(lock.owner)}"
    if lock.state is LockState.STALE_BLOCKING and matters:
        message = f'{stale}: nothing runs, yet libtpu will say "already in use"'
        return Finding("fail", message, f"sudo rm {path}")
    return Finding(
        "warn", f"{stale}: it blocks users who cannot open it{unused}", f"sudo rm {path}"
    )


def check_chip_holders(host: HostFacts) -> Finding:
    nodes = [str(node) for node in device_nodes()]
    if not nodes or not host.chips:
        return Finding("skip", "no device nodes")
    holders = holders_of(nodes)
    if others := [process for process in holders.visible if process.pid != os.getpid()]:
        named = others[:_MOST_HOLDERS_NAMED]
        rest = len(others) - len(named)
        more = f" and {rest} more" if rest else ""
        return Finding(
            "fail",
            f"the chips are in use by {', '.join(map(str, named))}{more}",
            own_command("stop") if rest else "; ".join(map(Process.kill_command, named)),
            retryable=True,
        )
    if holders.hidden:
        return Finding(
            "unknown",
            f"no visible holder, but not allowed to look at {counted(holders.hidden, 'process')}",
            shlex.join(["sudo", "lsof", *nodes]),
        )
    if reason := why_some_are_unlisted():
        fix = f"Run this as root on the host, or there: {shlex.join(['sudo', 'lsof', *nodes])}"
        return Finding("unknown", f"no visible holder, but {reason}", fix)
    return Finding("ok", "no process has the chips open")


def check_jax(host: HostFacts) -> Finding:
    version = installed_version("jax")
    if not version:
        return Finding("fail", "jax is not installed", _pip("jax[tpu]"))
    oldest = max([_OLDEST_JAX, *(chip.first_jax for chip in host.chips)], key=numbers)
    if numbers(version) < numbers(oldest):
        user = f"{host.chips[0].name} chips" if oldest != _OLDEST_JAX else "tpucluster"
        message = f"jax {version} is too old for {user}: {oldest} is the first that works"
        return Finding("fail", message, _pip("--upgrade", "jax[tpu]"))
    return Finding("ok", f"jax {version}")


def check_jaxlib(host: HostFacts) -> Finding:
    jax, version = installed_version("jax"), installed_version("jaxlib")
    if not jax:
        return Finding("skip", "jax is not installed")
    if not version:
        return Finding("fail", "jaxlib is not installed", _reinstall(jax))
    pin = _pin_of("jaxlib")
    if not (
        pin.specifier.contains(version, prereleases=True) if pin else same_release(jax, version)
    ):
        wanted = f"{pin.name}{pin.specifier}" if pin else "the same release"
        return Finding("fail", f"jaxlib {version}, but jax {jax} needs {wanted}", _reinstall(jax))
    return Finding("ok", f"jaxlib {version}")


def check_libtpu(host: HostFacts) -> Finding:
    jax = installed_version("jax")
    pin = _pin_of(*LIBTPU_PACKAGES) if jax else None
    version = installed_version(*([pin.name] if pin else []), *LIBTPU_PACKAGES)
    if not version and (custom := host.settings.text("TPU_LIBRARY_PATH")):
        message = f"no libtpu package, and TPU_LIBRARY_PATH ({custom}) has no version to check"
        return Finding("unknown", message, _reinstall(jax))
    if not version and not host.chips:
        return Finding("skip", "libtpu is not installed, and there are no chips to need it")
    if not version:
        return Finding("fail", "libtpu is not installed", _reinstall(jax))
    if pin and not pin.specifier.contains(version, prereleases=True):
        # A newer libtpu often works; an older one lacks what jaxlib calls.
        pinned = max(numbers(each.version) for each in pin.specifier)
        is_newer = installed_version(pin.name) and numbers(version) > pinned
        message = f"libtpu {version}, but jax {jax} pins {pin.name}{pin.specifier}"
        return Finding("warn" if is_newer else "fail", message, _reinstall(jax))
    return Finding("ok", f"libtpu {version}")


def _pin_of(*packages: str) -> Requirement | None:
    """What the installed jax, with its tpu extra, asks of the first of these that it names."""
    pins = {
        canonicalize_name(pin.name): pin
        for pin in map(Requirement, importlib.metadata.requires("jax") or [])
        if pin.specifier and (pin.marker is None or pin.marker.evaluate({"extra": "tpu"}))
    }
    return next(filter(None, map(pins.get, map(canonicalize_name, packages))), None)


def _reinstall(jax: str) -> str:
    if not jax:
        return _pip("jax[tpu]")
    command = _pip(f"jax[tpu]=={jax}")
    if _pin_of("libtpu-nightly"):
        command += "  # with the -f link for libtpu-nightly from that JAX's install guide"
    return command


def _pip(*arguments: str) -> str:
    return shlex.join([sys.executable, "-m", "pip", "install", *arguments])
