"""Which distribution an imported package belongs to.

``importlib.metadata`` takes seconds for that in a training image. The names of the folders that
installers leave beside a package say nearly as much.
"""

import contextlib
import os
import re
from functools import cached_property
from typing import NamedTuple

from tpucluster._host.own_code import is_from_path_or_url

_METADATA_FOLDER = re.compile(r"([^-]+)-([^-]+)\.dist-info")


class Distribution(NamedTuple):
    """An installed distribution."""

    name: str  # In lower case, with underscores.
    version: str
    folder: str  # Of its metadata.

    @property
    def origin_file(self) -> str:
        return f"{self.folder}/direct_url.json"


class SiteFolder:
    """The distributions in one folder of installed packages."""

    def __init__(self, path: str) -> None:
        self._by_name: dict[str, Distribution] = {}
        self._entries: set[str] = set()
        with contextlib.suppress(OSError):
            self._entries = set(os.listdir(path))
        folders = sorted(entry for entry in self._entries if entry.endswith(".dist-info"))
        for match in filter(None, map(_METADATA_FOLDER.fullmatch, folders)):
            name = match[1].lower().replace(".", "_")
            self._by_name[name] = Distribution(name, match[2], f"{path}/{match[0]}")

    @cached_property
    def by_likely_module(self) -> dict[str, Distribution]:
        """Each by its name, and by that with dots, as orbax_checkpoint has orbax.checkpoint."""
        dotted = {name.replace("_", "."): each for name, each in self._by_name.items()}
        return self._by_name | dotted

    @cached_property
    def by_listed_package(self) -> dict[str, Distribution]:
        """Those that list their packages, as PyYAML does yaml. A shared name is left out."""
        owners: dict[str, list[Distribution]] = {}
        for each in self._by_name.values():
            if each.name in self._entries or f"{each.name}.py" in self._entries:
                continue  # Its version goes by that name.
            for package in _read(f"{each.folder}/top_level.txt").split():
                owners.setdefault(package, []).append(each)
        return {package: found[0] for package, found in owners.items() if len(found) == 1}

    @cached_property
    def own_packages(self) -> dict[str, Distribution]:
        """Those that were installed from a path or a URL, whose version may say nothing."""
        return {
            package: each
            for each in self._direct
            for package in set(re.findall(r"^[A-Za-z]\w*", _read(f"{each.folder}/RECORD"), re.M))
        }

    def commit_of(self, distribution: Distribution) -> str:
        """The commit from which it was installed, if any."""
        text = _read(distribution.origin_file) if distribution in self._direct else ""
        found = re.search(r'"commit_id": *"(\w+)"', text)
        return found[1][:10] if found else ""

    @cached_property
    def _direct(self) -> set[Distribution]:
        return {each for each in self._by_name.values() if is_from_path_or_url(each.folder)}


def _read(path: str) -> str:
    if not os.access(path, os.F_OK):  # Many are absent, and an exception takes far longer.
        return ""
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.read().decode(errors="replace")
    return ""
