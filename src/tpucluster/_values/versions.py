"""Installed packages and their version numbers, read without importing them."""

import importlib.metadata
import re

LIBTPU_PACKAGES = ("libtpu", "libtpu-nightly")


def installed_version(*packages: str) -> str:
    """The version of the first of these that is installed, or an empty string."""
    for package in packages:
        try:
            return importlib.metadata.version(package) or ""
        except (importlib.metadata.PackageNotFoundError, KeyError, OSError, ValueError):
            continue  # A damaged package must not stop a bring-up.
    return ""


def numbers(version: str) -> tuple[int, ...]:
    """The leading numbers: (0, 4, 34) for ``0.4.34.dev20241002+local``."""
    leading = re.match(r"[0-9]{1,9}(\.[0-9]{1,9})*", version)
    return tuple(map(int, leading[0].split("."))) if leading else ()


def same_release(one: str, other: str) -> bool:
    """Whether two versions differ at most in a patch, build or development suffix."""
    return numbers(one)[:3] == numbers(other)[:3]
