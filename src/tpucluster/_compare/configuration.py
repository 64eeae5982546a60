"""Finding the configuration files that a command line names, and those that they include.

Nothing is known of the program's own options, so this goes by names. It errs towards leaving a file
out: data must not be read, and an output differs from host to host by design.
"""

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence

from tpucluster._compare.arguments import POSITIONAL
from tpucluster._compare.files import FileReader

LARGEST_CONFIGURATION = 256 << 10
MOST_FILES = 100

_SUFFIXES = (".yaml", ".yml", ".gin", ".toml", ".ini", ".cfg", ".conf", ".jsonnet", ".flags")
_MAYBE_DATA = (".json", ".json5", ".py", ".txt", ".env")  # Only a name makes these configuration.
_OMITTED_SUFFIXES = ("", ".yaml", ".yml")
_CONFIGURATION = re.compile(r"conf|cfg|param|setting|option|recipe|flagfile|gin_|args\b|^-c$")
_OUTPUT = re.compile(
    r"(^|[^a-z])(o|out|outfile|outputs?|saved?|dump|logs?|logfile|results?|reports?|metrics|write"
    r"|export|dest|to)($|[^a-z])"
)
_DATA = re.compile(r"data|manifest|vocab|corpus|shard|prompts?")
_INCLUDE = re.compile(
    r"""(?:!include|^[ "'-]*(?:base_?config|_?base_?|includes?|extends|inherits?|flagfile))"""
    r"""["']?\s*[:=]?[\s\["']*([\w~./-]+\.\w+)""",
    re.MULTILINE,
)
_DEFAULTS = re.compile(r"^defaults:.*\n((?:[ \t#-].*\n?|\n)*)", re.MULTILINE)  # Hydra's list.
_DEFAULT = re.compile(r"^\s*- +(?:(?:override|optional) +)?(?:/?([\w/-]+)\S*: *)?([\w./-]+)", re.M)
_HYDRA_FOLDERS = ("", "conf", "config", "configs")


class ConfigurationFiles:
    """``folders`` are those from which a relative path may have been meant, likeliest first."""

    def __init__(self, reader: FileReader, folders: Sequence[str]) -> None:
        self._reader = reader
        self._folders = folders

    def read(self, arguments: Mapping[str, list[str]]) -> Iterator[tuple[str, bytes]]:
        """Each file's path and content."""
        paths = list(dict.fromkeys([*self._named(arguments), *self._of_hydra(arguments)]))
        for number, path in enumerate(paths):  # It grows as it is read.
            name = os.path.basename(path)
            if number >= MOST_FILES:
                self._reader.left_out.add(
                    name, f"for coming after {MOST_FILES} configuration files"
                )
                continue
            content = self._reader.read(path, name, LARGEST_CONFIGURATION)
            if content is None or path in self._reader.written_since_start:
                continue  # The program has written it.
            content = bytes(content)
            yield path, content
            paths += [
                each for each in dict.fromkeys(self._included(path, content)) if each not in paths
            ]

    def _named(self, arguments: Mapping[str, list[str]]) -> Iterator[str]:
        for name, values in arguments.items():
            words = (word for value in values for word in re.split(r"""[,\[\]"']+""", value))
            for word in filter(None, words):
                # As in file:///run.yaml, @arguments.txt, and ml_collections' config.py:variant.
                path = word.removeprefix("file://").removeprefix("@").partition(":")[0]
                is_alone = list(arguments) == [f"{POSITIONAL}1"] and path.endswith(".json")
                if "://" in word.removeprefix("file://") or _OUTPUT.search(name.lower()):
                    continue
                if word.startswith("@") or name == "--flagfile" or is_alone:
                    yield from _find(path, self._folders)
                elif _is_configuration(name.lower(), path.lower()):
                    yield from _find(path, self._folders, _OMITTED_SUFFIXES)

    def _of_hydra(self, arguments: Mapping[str, list[str]]) -> Iterator[str]:
        """The file of --config-name, and those that overrides such as model=large choose."""

        def given(*flags: str) -> list[str]:
            return [value for flag in flags for value in arguments.get(flag, ())]

        chosen = given("--config-path", "--config-dir", "-cp", "-cd")
        names = given("--config-name", "-cn") or ["config"] * ("hydra" in sys.modules)
        folders = [os.path.join(a, b) for a in self._folders for b in chosen or _HYDRA_FOLDERS]
        for main in (path for name in names for path in _find(name, folders, _OMITTED_SUFFIXES)):
            yield main
            for group, values in arguments.items():
                if not group.startswith("-"):
                    option = f"{group.lstrip('+')}/{values[-1]}"
                    yield from _find(option, [os.path.dirname(main)], _OMITTED_SUFFIXES[1:])

    def _included(self, path: str, content: bytes) -> Iterator[str]:
        folder = os.path.dirname(path)
        text = content.decode("utf-8-sig", errors="replace")
        for name in _INCLUDE.findall(text):
            if name.endswith((*_SUFFIXES, os.path.splitext(path)[1] or ".flags")):
                yield from _find(name, [folder, *self._folders, os.path.dirname(folder)])
        defaults = _DEFAULTS.search(text)
        for group, option in _DEFAULT.findall(defaults[1]) if defaults else ():
            folders = [folder, os.path.dirname(folder)]
            yield from _find(os.path.join(group, option), folders, _OMITTED_SUFFIXES)


def _is_configuration(name: str, path: str) -> bool:
    """Whether an argument of that name, with that value, names one."""
    file = os.path.basename(path)
    is_said_to_be = bool(_CONFIGURATION.search(name))
    if path.endswith(_SUFFIXES):
        is_output = name.startswith(POSITIONAL) and _OUTPUT.search(os.path.splitext(file)[0])
        return is_said_to_be or not (_DATA.search(name) or is_output)
    if path.endswith(_MAYBE_DATA):
        return is_said_to_be or (bool(_CONFIGURATION.search(file)) and not _DATA.search(name))
    return "config" in name and "." not in file and name != "--config-name"


def _find(name: str, folders: Sequence[str], suffixes: Sequence[str] = ("",)) -> Iterator[str]:
    """The first regular file that it may mean, if any."""
    for folder in folders:
        for suffix in suffixes:
            path = os.path.abspath(os.path.join(folder, os.path.expanduser(name) + suffix))
            if not path.startswith(("/dev/fd/", "/dev/std", "/proc/")) and os.path.isfile(path):
                yield path
                return
