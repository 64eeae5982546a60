"""The rows of the supervisor's table of differences, each with what it makes of an outcome.

A row gives the outcome that it promises in place of the plain one, or None if it does not apply.
"""

import signal

from evidence.parent_parity.trial import Outcome, run

ROWS = {}


def row(text):
    return lambda function: ROWS.setdefault(text, function)


def as_a_shell_gives_it(outcome):
    is_signal = outcome.status is not None and -signal.SIGINT != outcome.status < 0
    return outcome._replace(status=128 - outcome.status) if is_signal else outcome


def has_outlived_its_shell(command, plain):
    """Whether the signal has ended the shell, and has not reached the job's process."""
    is_for_shell_alone = command.target == "pid" and "got" not in plain.files["main.notes"]
    return command.is_job and is_for_shell_alone and plain.status == -command.signal


@row("The command dies of a signal other than SIGINT")
def has_128_added(command, plain, supervised):
    return as_a_shell_gives_it(plain)


@row("A signal for the supervisor alone ends a shell, and an ending is asked for")
def reaches_the_job(command, plain, supervised):
    if (
        command.ending == "none"
        or command.signal == signal.SIGUSR1
        or not has_outlived_its_shell(command, plain)
    ):
        return None
    for_all = run(command._replace(target="group"), is_supervised=False)
    notes = {"main.notes": for_all.files["main.notes"]}
    return as_a_shell_gives_it(Outcome(plain.status, {**plain.files, **notes}))


@row("The command exits after a SIGTERM, under `--max-restarts`")
def has_143(command, plain, supervised):
    if command.ending != "restarts" or command.signal != signal.SIGTERM or command.target is None:
        return None
    return plain._replace(status=143)


@row("The command or the job's process is killed, under `--max-restarts`")
def runs_again(command, plain, supervised):
    may_kill = command.target is not None and command.signal == signal.SIGUSR1
    has_died = plain.status == -signal.SIGUSR1 or command.on_signal == "dies"
    has_run_again = supervised.files["main.notes"].endswith("finished\n")
    is_as_promised = command.ending == "restarts" and may_kill and has_died and has_run_again
    return supervised if is_as_promised else None
