"""The code that this process has imported: own files by content, and each package by its version.

The unit is the module's name, however it was installed. Own code has a version too, which says only
that it is no release.
"""

import functools
import os
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any

from tpucluster._base.deadline import Deadline
from tpucluster._base.text import fitted
from tpucluster._compare.files import Content, FileReader, digest_of
from tpucluster._compare.installed import Distribution, SiteFolder
from tpucluster._compare.messages import MOST_CODE_ITEMS, Item, Source, Subject
from tpucluster._host.own_code import Origin, Place, is_standard_file, site_folder_of

_OWN_VERSION = "a copy of its source"
_UNKNOWN_VERSION = "an installed one"
_MODULE_DICT: Any = vars(ModuleType)["__dict__"]
_NOT_CODE = (".so", ".pyc")  # Each host may have built its own.


class ImportedCode:
    """Looks at each module once, so that a later edit of its file does not count."""

    def __init__(self, reader: FileReader) -> None:
        self.items: dict[tuple[Subject, str], Item] = {}
        self.sources: list[Source] = []
        self.distribution_names: dict[str, str] = {}  # By module.
        self._reader = reader
        self._seen: set[str] = set()
        self._module_count = 0
        self._site_folder = functools.cache(SiteFolder)
        self._foreign: dict[str, SiteFolder | None] = {}  # Top packages that are not own code.
        self._add(Subject.VERSION, "Python", ".".join(map(str, sys.version_info[:3])))

    @property
    def may_have_grown(self) -> bool:
        return len(sys.modules) != self._module_count

    def take_in_new_modules(self, deadline: Deadline) -> bool:
        """Read their files, which may block. Returns False if some are left for the next call."""
        names = list(sys.modules)  # In one step, since another thread may be importing.
        foreign = self._foreign
        for name in (n for n in names if type(n) is str and n.partition(".")[0] not in foreign):
            if name in self._seen:
                continue
            if deadline.expired():
                return False
            self._seen.add(name)
            self._take_in(name)
        for site in set(filter(None, foreign.values())):
            for module, distribution in site.by_likely_module.items():
                if foreign.get(module.partition(".")[0]) is site and module in sys.modules:
                    self._add_distribution(module, distribution, site)
        self._module_count = len(names)
        return True

    def add_file(self, subject: Subject, name: str, path: str, content: Content) -> None:
        digest = digest_of(content)
        if self._add(subject, name, digest):
            is_generated = path in self._reader.written_since_start
            self.sources.append(Source(subject, name, path, digest, is_generated))

    def _take_in(self, name: str) -> None:
        attributes = attributes_of(sys.modules.get(name))
        file = attributes.get("__file__")
        if name in sys.stdlib_module_names and (type(file) is not str or is_standard_file(file)):
            self._foreign[name] = None
            return
        place = place_of_module(attributes)
        if place is None:
            return
        package = fitted(place.package, 100)
        folder = site_folder_of(place.file)
        site = self._site_folder(folder) if folder else None
        is_from_index = site is not None and package not in site.own_packages
        if place.origin is Origin.OWN and (name == "__main__" or not is_from_index):
            self._add_own(place, package, site, is_script=name == "__main__")
        elif name.partition(".")[0] == package:  # Else it is an alias.
            self._foreign[package] = site
            is_standard = site is None and place.origin is Origin.STANDARD
            if not is_standard and not (site and package in site.by_likely_module):
                self._add_version(package, site, attributes_of(sys.modules.get(package)))

    def _add_own(
        self, place: Place, package: str, site: SiteFolder | None, *, is_script: bool
    ) -> None:
        name = place.path
        path = place.file if place.file.startswith("/") else os.path.abspath(place.file)
        content = None if path.endswith(_NOT_CODE) else self._reader.read(path, name)
        if content is not None:
            self.add_file(Subject.FILE, name, path, content)
        if is_script or (Subject.VERSION, package) in self.items:
            return
        if (
            site is not None
            and package in site.own_packages
            and site.commit_of(site.own_packages[package])
        ):
            self._add_distribution(package, site.own_packages[package], site)
        else:
            self._add(Subject.VERSION, package, _OWN_VERSION)

    def _add_version(self, package: str, site: SiteFolder | None, top: dict[str, Any]) -> None:
        """Add that of a package whose distribution has another name, or that has none."""
        distribution = site.by_listed_package.get(package) if site else None
        if site is not None and distribution is not None:
            self._add_distribution(package, distribution, site)
        elif type(top.get("__version__")) is str:
            self._add(Subject.VERSION, package, fitted(top["__version__"], 40))
        elif site is not None:
            self._add(Subject.VERSION, package, _UNKNOWN_VERSION)

    def _add_distribution(self, module: str, distribution: Distribution, site: SiteFolder) -> None:
        if (Subject.VERSION, module) in self.items:
            return
        commit = site.commit_of(distribution)
        source = Source(Subject.VERSION, module, distribution.folder, "")
        version = fitted(distribution.version, 40)
        if commit:
            digest = digest_of(self._reader.read(distribution.origin_file))
            source = Source(Subject.VERSION, module, distribution.origin_file, digest)
            version = f"{version[:20]} at {commit}"
        if self._add(Subject.VERSION, module, version):
            self.distribution_names[module] = distribution.name
            self.sources.append(source)

    def _add(self, subject: Subject, name: str, value: str) -> bool:
        key = (subject, name)
        if key in self.items:
            return False
        if len(self.items) >= MOST_CODE_ITEMS:
            self._reader.left_out.add(
                name, f"for coming after {MOST_CODE_ITEMS:,} files and packages"
            )
            return False
        self.items[key] = Item(subject, name, (value,))
        return True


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
