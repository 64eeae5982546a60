"""The options of `tpucluster run`. They end where the command begins."""

import os
from typing import NamedTuple

from tpucluster._base.text import quoted, trim
from tpucluster._errors import ConfigurationError, Problem

MOST_RESTARTS = 1000
# Each sets the variable of its name. With it go the word for its value, and its help.
FOR_VARIABLES = {
    "--exit-after": ("TIME", "end the job this long after a failure (30s under --max-restarts)"),
    "--stall-warn": ("TIME", "log where everyone is after a stall this long (default: 5m), or off"),
    "--stall-exit": ("TIME", "end the job when no host has moved for this long"),
    "--retry-status": ("N", "exit with N after a preemption, or a failure that a retry may cure"),
    "--retry-on": ("NAMES", "retry these exceptions too, such as TimeoutError,ConnectionError"),
    "--report": ("FILE", "write the first failure there, as JSON"),
    "--run-id": ("ID", "name this launch: the same on all hosts, and new each time"),
    "--timeout": ("TIME", "wait this long for the other hosts (default: 5m)"),
    "--compare": ("MODE", "if the hosts' code differs: warn (the default), strict or off"),
}

_MAX_RESTARTS = "--max-restarts"
_NO_SUPERVISOR = "--no-supervisor"
_HELP = ("-h", "--help")


class RunOptions(NamedTuple):
    """What follows `tpucluster run`."""

    words: list[str]  # The command.
    variables: dict[str, str]
    max_restarts: int = 0
    is_supervised: bool = True
    wants_help: bool = False


def variable_of(option: str) -> str:
    return f"TPUCLUSTER_{option.removeprefix('--').replace('-', '_').upper()}"


def parse_options(words: list[str]) -> RunOptions:
    """Raises ConfigurationError for an unknown option or a bad value."""
    rest = list(words)
    values: dict[str, str] = {}
    is_supervised = True
    while rest and (rest[0] in _HELP or (rest[0].startswith("--") and rest[0] != "--")):
        option, has_value, value = rest.pop(0).partition("=")
        if option in _HELP:
            return RunOptions([], {}, wants_help=True)
        if option == _NO_SUPERVISOR and not has_value:
            is_supervised = False
            continue
        if option != _MAX_RESTARTS and option not in FOR_VARIABLES:
            raise _unknown(option)
        if not has_value and rest and not rest[0].startswith("--"):
            value = rest.pop(0)
        if option != _MAX_RESTARTS and not trim(value):
            fix = "Give one, before the command. `tpucluster run --help` has examples."
            raise ConfigurationError(f"{option} is {quoted(value)}: it needs a value.", fix=fix)
        is_list = option == "--retry-on" and option in values
        values[option] = f"{values[option]},{value}" if is_list else value
    max_restarts = _parse_max_restarts(values.pop(_MAX_RESTARTS)) if _MAX_RESTARTS in values else 0
    if max_restarts and not is_supervised:
        raise ConfigurationError("--max-restarts needs the supervisor.", fix="Drop one of the two.")
    variables = {variable_of(option): _checked(option, value) for option, value in values.items()}
    command = rest[1:] if rest[:1] == ["--"] else rest
    return RunOptions(command, variables, max_restarts, is_supervised)


def _unknown(option: str) -> ConfigurationError:
    import difflib

    known = [_MAX_RESTARTS, _NO_SUPERVISOR, *FOR_VARIABLES]
    (nearest,) = difflib.get_close_matches(option[:100], known, n=1, cutoff=0)
    return ConfigurationError(
        f"`tpucluster run` has no option {quoted(option)}.",
        fix=f"The nearest is {nearest}. Options for your script go after its name.",
    )


def _parse_max_restarts(text: str) -> int:
    from tpucluster._base.sourced import Sourced, in_range

    fix = "Give a number of restarts before the command, as in --max-restarts 3."
    return in_range(Sourced(text, _MAX_RESTARTS), 0, MOST_RESTARTS, fix).value


def _checked(option: str, value: str) -> str:
    """The variable's value. It is checked by the variable's own rules."""
    from tpucluster._base import variables
    from tpucluster._base.settings import Settings

    name = variable_of(option)
    settings = Settings({name: value})
    for error in variables.malformed(settings).values():
        problem = Problem.of(error)
        fix = problem.fix.replace(", or unset it", "")
        raise ConfigurationError(problem.message.replace(name, option, 1), fix=fix)
    if option != "--report":
        return value
    if os.path.isdir(settings.path(name)):
        fix = "Give a file's name, such as failure.json."
        raise ConfigurationError(f"{option} is {quoted(value)}: it is a folder.", fix=fix)
    return settings.path(name)  # The command may change its folder.
