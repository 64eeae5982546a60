"""The code that this process has imported: own files by content, and the rest by version."""

import contextlib
import functools
import hashlib
import os
import stat
import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any

from tpucluster._base.deadline import Deadline
from tpucluster._base.text import fitted
from tpucluster._compare.installed import SiteFolder
from tpucluster._compare.messages import MOST_CODE_ITEMS, Item, Subject
from tpucluster._host.own_code import Origin, Place, site_folder_of

LARGEST_FILE = 4 << 20

_MOST_BYTES = 64 << 20  # Of all files together.
_MODULE_DICT: Any = vars(ModuleType)["__dict__"]
_NOT_CODE = (".so", ".pyc")  # Each host may have built its own.


class ImportedCode:
    """Looks at each module once, so that a later edit of its file does not count."""

    def __init__(self) -> None:
        self.items: dict[tuple[Subject, str], Item] = {}
        self._seen: set[str] = set()
        self._module_count = 0
        self._bytes_left = _MOST_BYTES
        self._site_folder = functools.cache(SiteFolder)
        self._foreign: dict[str, SiteFolder | None] = {}  # Top packages that are not own code.
        self._add(Subject.VERSION, "Python", ".".join(map(str, sys.version_info[:3])))

    @property
    def may_have_grown(self) -> bool:
        return len(sys.modules) != self._module_count

    def take_in_new_modules(self, deadline: Deadline) -> None:
        """It reads files, and so may block. What it has no time for is left for the next call."""
        modules = sys.modules.copy()
        for name in modules:
            if type(name) is not str or name in self._seen:
                continue
            if name.partition(".")[0] not in self._foreign:
                if deadline.expired():
                    return
                self._take_in(name, modules)
            self._seen.add(name)
        for site in set(filter(None, self._foreign.values())):
            for module, distribution in site.by_likely_module.items():
                if module in modules and self._foreign.get(module.partition(".")[0]) is site:
                    self._add(Subject.VERSION, distribution.name, distribution.version)
        self._module_count = len(modules)

    def _take_in(self, name: str, modules: Mapping[str, object]) -> None:
        place = place_of_module(attributes_of(modules[name]))
        if place is None:
            return
        package = place.package
        folder = site_folder_of(place.file)
        site = self._site_folder(folder) if folder else None
        is_from_index = site is not None and package not in site.own_packages
        if place.origin is Origin.OWN and (name == "__main__" or not is_from_index):
            self._add_file(place)
        elif name.partition(".")[0] == package:  # Else it is an alias.
            self._foreign[package] = site
            is_standard = site is None and place.origin is Origin.STANDARD
            if not is_standard and not (site and package in site.by_likely_module):
                self._add_version(package, site, attributes_of(modules.get(package)))

    def _add_version(self, package: str, site: SiteFolder | None, top: dict[str, Any]) -> None:
        """Add that of a package whose distribution has another name, or that has none."""
        distribution = site.by_listed_package.get(package) if site else None
        if distribution is not None:
            self._add(Subject.VERSION, distribution.name, distribution.version)
        elif type(top.get("__version__")) is str:
            self._add(Subject.VERSION, package, top["__version__"])

    def _add_file(self, place: Place) -> None:
        with contextlib.suppress(OSError, ValueError):
            facts = os.stat(place.file)
            is_small = facts.st_size <= min(LARGEST_FILE, self._bytes_left)
            if is_small and stat.S_ISREG(facts.st_mode) and not place.file.endswith(_NOT_CODE):
                self._bytes_left -= facts.st_size
                with open(place.file, "rb", buffering=0) as file:
                    content = file.read(facts.st_size).replace(b"\r\n", b"\n")
                self._add(Subject.FILE, place.path, hashlib.sha256(content).hexdigest()[:12])

    def _add(self, subject: Subject, name: str, value: str) -> None:
        if len(self.items) < MOST_CODE_ITEMS and (subject, name) not in self.items:
            self.items[subject, name] = Item(subject, fitted(name, 100), (fitted(value, 40),))


def attributes_of(module: object) -> dict[str, Any]:
    """Those of a module, without running any of its code. Even ``__dict__`` may be a property."""
    return _MODULE_DICT.__get__(module) or {} if issubclass(type(module), ModuleType) else {}


def place_of_module(attributes: dict[str, Any]) -> Place | None:
    """None for a module that has no file."""
    loader = attributes.get("__loader__")
    # Python removes the __file__ of a script that has ended, but not its loader.
    file = attributes.get("__file__", loader.path if type(loader) is SourceFileLoader else None)
    spec = attributes.get("__spec__")
    name = spec.name if type(spec) is ModuleSpec else attributes.get("__name__")
    return Place(file, 0, "", name) if type(file) is str and type(name) is str else None
