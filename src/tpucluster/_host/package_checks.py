"""Checks that jax, jaxlib and libtpu fit each other and the chips."""

import importlib.metadata
import shlex
import sys

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tpucluster._base.settings import Settings
from tpucluster._host.finding import Finding
from tpucluster._host.packages import LIBTPU_PACKAGES, installed_version, numbers, same_release
from tpucluster._host.tpu import find_chips

_OLDEST_JAX = "0.4.23"


def check_jax(settings: Settings) -> Finding:
    version = installed_version("jax")
    if not version:
        return Finding("fail", "jax is not installed", _pip("jax[tpu]"))
    oldest = max([_OLDEST_JAX, *(chip.first_jax for chip in find_chips())], key=numbers)
    if numbers(version) < numbers(oldest):
        user = f"{find_chips()[0].name} chips" if oldest != _OLDEST_JAX else "tpucluster"
        message = f"jax {version} is too old for {user}: {oldest} is the first that works"
        return Finding("fail", message, _pip("--upgrade", "jax[tpu]"))
    return Finding("ok", f"jax {version}")


def check_jaxlib(settings: Settings) -> Finding:
    jax = installed_version("jax")
    version = installed_version("jaxlib")
    if not jax:
        return Finding("skip", "jax is not installed")
    if not version:
        return Finding("fail", "jaxlib is not installed", _reinstall(jax))
    pin = _pin_of("jaxlib")
    fits = pin.specifier.contains(version, prereleases=True) if pin else same_release(jax, version)
    if not fits:
        wanted = f"{pin.name}{pin.specifier}" if pin else "the same release"
        return Finding("fail", f"jaxlib {version}, but jax {jax} needs {wanted}", _reinstall(jax))
    return Finding("ok", f"jaxlib {version}")


def check_libtpu(settings: Settings) -> Finding:
    jax = installed_version("jax")
    pin = _pin_of(*LIBTPU_PACKAGES) if jax else None
    version = installed_version(*([pin.name] if pin else []), *LIBTPU_PACKAGES)
    custom = settings.text("TPU_LIBRARY_PATH")
    if custom and not version:
        message = f"no libtpu package, and TPU_LIBRARY_PATH ({custom}) has no version to check"
        return Finding("unknown", message, _reinstall(jax))
    if not version and not find_chips():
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
