"""Checks of jax, jaxlib and libtpu, from package metadata alone."""

import importlib.metadata
import operator
import re
import shlex
import sys

from tpucluster._doctor.finding import Finding, Patient
from tpucluster._versions import LIBTPU_PACKAGES, installed_version, numbers, same_release

_OLDEST_JAX = "0.4.23"
_REQUIREMENT = re.compile(r"([\w.-]+)\s*\(?([^;()]*)\)?\s*(?:;(.*))?")
_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}


def check_jax(patient: Patient) -> Finding:
    version = installed_version("jax")
    if not version:
        return Finding("fail", "jax is not installed", _pip("jax[tpu]"))
    oldest = max([_OLDEST_JAX, *(chip.first_jax for chip in patient.chips)], key=numbers)
    if numbers(version) < numbers(oldest):
        user = f"{patient.chips[0].name} chips" if oldest != _OLDEST_JAX else "tpucluster"
        message = f"jax {version} is too old for {user}: {oldest} is the first that works"
        return Finding("fail", message, _pip("--upgrade", "jax[tpu]"))
    return Finding("ok", f"jax {version}")


def check_jaxlib(patient: Patient) -> Finding:
    jax, version = installed_version("jax"), installed_version("jaxlib")
    if not jax:
        return Finding("skip", "jax is not installed")
    if not version:
        return Finding("fail", "jaxlib is not installed", _reinstall(jax))
    pin = _pin_of(("jaxlib",))
    if not (_satisfies(version, pin[1]) if pin else same_release(jax, version)):
        wanted = "".join(pin) if pin else "the same release"
        return Finding("fail", f"jaxlib {version}, but jax {jax} needs {wanted}", _reinstall(jax))
    return Finding("ok", f"jaxlib {version}")


def check_libtpu(patient: Patient) -> Finding:
    jax = installed_version("jax")
    pin = _pin_of(LIBTPU_PACKAGES) if jax else None
    version = installed_version(*(pin[:1] if pin else ()), *LIBTPU_PACKAGES)
    if not version and (custom := patient.settings.text("TPU_LIBRARY_PATH")):
        message = f"no libtpu package, and TPU_LIBRARY_PATH ({custom}) has no version to check"
        return Finding("unknown", message, _reinstall(jax))
    if not version and not patient.chips:
        return Finding("skip", "libtpu is not installed, and there are no chips to need it")
    if not version:
        return Finding("fail", "libtpu is not installed", _reinstall(jax))
    if pin and not _satisfies(version, pin[1]):
        # A newer libtpu often works; an older one lacks what jaxlib calls.
        is_newer = installed_version(pin[0]) and numbers(version) > numbers(pin[1].lstrip("=<>"))
        message = f"libtpu {version}, but jax {jax} pins {''.join(pin)}"
        return Finding("warn" if is_newer else "fail", message, _reinstall(jax))
    return Finding("ok", f"libtpu {version}")


def _pin_of(packages: tuple[str, ...]) -> tuple[str, str] | None:
    """What the installed jax, with its tpu extra, asks of the first of these that it names."""
    pins = {}
    for requirement in importlib.metadata.requires("jax") or []:
        parts = _REQUIREMENT.fullmatch(requirement)
        if parts and (not parts[3] or re.search(r"extra\s*==\s*['\"]tpu['\"]", parts[3])):
            pins[parts[1].replace("_", "-")] = parts[2].replace(" ", "")
    return next(((name, pins[name]) for name in packages if pins.get(name)), None)


def _satisfies(version: str, specifiers: str) -> bool:
    """The forms that JAX's pins take, which are too few to earn a dependency on packaging."""
    for sign, wanted in re.findall(r"([<>=]=?)([^,]+)", specifiers):
        if wanted.endswith(".*"):
            holds = numbers(version)[: len(numbers(wanted))] == numbers(wanted)
        elif sign == "==":
            holds = version.partition("+")[0] == wanted
        else:
            holds = _COMPARISONS[sign](numbers(version), numbers(wanted))
        if not holds:
            return False
    return True


def _reinstall(jax: str) -> str:
    if not jax:
        return _pip("jax[tpu]")
    command = _pip(f"jax[tpu]=={jax}")
    if _pin_of(("libtpu-nightly",)):
        command += "  # with the -f link for libtpu-nightly from that JAX's install guide"
    return command


def _pip(*arguments: str) -> str:
    return shlex.join([sys.executable, "-m", "pip", "install", *arguments])
