"""A command runs under `tpucluster run` as it does without."""

import contextlib
import json
import os
import pty
import shlex
import signal
import subprocess
import sys
import time

import pytest
from children import PROGRAMS, command, program, python
from supervised_jobs import is_alive, pid_in

from harness.jobs import RUN, Process
from harness.waiting import wait_until
from tpucluster._supervisor.status import ask_local_supervisors

pytestmark = pytest.mark.spawns

COUNTS = PROGRAMS / "counts_signals.py"

# Python alone misses a signal that comes just as a sleep begins, until that sleep is over.
NAPS = "import time; print('ready as pid', flush=True); [time.sleep(0.1) for _ in range(600)]"


@pytest.fixture
def start(tmp_path):
    started = []

    def start(*words):
        started.append(Process(words, os.environ, tmp_path / f"{len(started)}.log", ""))
        started[-1].wait_for("ready as pid")
        return started[-1]

    yield start
    for process in started:
        process.close()


def test_the_command_inherits_what_it_would_without():
    def inherited(*before):
        line = f"trap '' HUP; ulimit -Sn 500; exec 7</dev/null; {shlex.join(before)} sh -c \"$0\""
        show = (
            "grep -E 'Sig(Blk|Ign)' /proc/self/status; ls /proc/$$/fd; ulimit -n; cat; env | sort"
        )
        result = subprocess.run(
            ["bash", "-c", line, show], input="typed\n", capture_output=True, text=True, timeout=60
        )
        ours = ("TPUCLUSTER_", "PYTHONPATH=", "_=", "LC_CTYPE=")
        return [line for line in result.stdout.splitlines() if not line.startswith(ours)]

    assert "typed" in inherited()
    assert inherited(*RUN) == inherited()


@pytest.mark.parametrize(
    ("line", "status"), [("exit 0", 0), ("exit 255", 255), ("kill $$", 143), ("kill -9 $$", 137)]
)
def test_it_exits_with_the_commands_status(line, status):
    assert command("run", "sh", "-c", line).returncode == status


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1])
def test_a_signal_arrives_once(start, send, number):
    process = start(*RUN, COUNTS)
    for count in (1, 2):
        send(process.pid, number)
        wait_until(lambda: process.output.count("got") >= count)  # noqa: B023
        os.kill(process.pid, signal.SIGUSR2)  # It is passed on after any second copy.
        wait_until(lambda: process.output.count("marker") >= count)  # noqa: B023
        assert process.output.count(f"got {number.name}") == count


def test_signals_that_reach_the_group_together_arrive_once_each(start):
    process = start(*RUN, COUNTS)
    os.kill(process.pid, signal.SIGSTOP)  # Both then wait for the supervisor.
    os.killpg(process.pid, signal.SIGHUP)
    os.killpg(process.pid, signal.SIGUSR1)
    process.wait_for("got SIGUSR1")
    os.kill(process.pid, signal.SIGCONT)
    os.kill(process.pid, signal.SIGUSR2)
    process.wait_for("marker")
    assert process.output.splitlines()[1:] == ["got SIGHUP", "got SIGUSR1", "marker"]


def test_a_signal_that_reaches_the_group_again_at_once_is_still_the_groups():
    assert program("signals_its_group_twice").stdout.split() == ["True", "True", "False"]


def test_the_terminal_is_the_commands_and_ctrl_c_arrives_once():
    keyboard, terminal = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)
    screen = b""

    def read_until(text):
        nonlocal screen
        while text not in screen:
            screen += os.read(keyboard, 1000)

    with subprocess.Popen(["setsid", "--ctty", *RUN, COUNTS], **streams) as process:
        os.close(terminal)
        try:
            read_until(b"ready as pid")
            os.write(keyboard, b"\x03")
            read_until(b"got SIGINT")
            process.send_signal(signal.SIGUSR2)
            read_until(b"marker")
        finally:
            process.kill()
            os.close(keyboard)
    assert screen.count(b"got SIGINT") == 1
    assert b"in the foreground" in screen


def test_under_nohup_a_closed_session_ends_nothing(start):
    process = start("nohup", *RUN, COUNTS, "SIGHUP")
    os.killpg(process.pid, signal.SIGHUP)
    os.kill(process.pid, signal.SIGUSR2)
    process.wait_for("marker")
    assert process.is_running


def test_the_command_dies_with_it(start):
    process = start(*RUN, COUNTS)
    os.kill(process.pid, signal.SIGKILL)
    wait_until(lambda: not is_alive(pid_in(process, "ready as pid")))


def test_as_pid_1_it_reaps_and_passes_sigterm_on():
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    unshare = ["unshare", *as_root, "--pid", "--kill-child", "--mount-proc"]
    line = """
        orphan=$(sleep 0.1 >/dev/null & echo $!)
        for _ in $(seq 300); do test -e /proc/$orphan && sleep 0.1; done
        test -e /proc/$orphan || kill 1
        exec sleep 30
    """
    assert subprocess.run([*unshare, *RUN, "sh", "-c", line], timeout=90).returncode == 143


def test_a_fault_in_its_own_work_does_not_harm_the_command():
    broken = (
        "import sys; from tpucluster._supervisor.machine import SupervisorMachine as M; "
        "M.advance = None; from tpucluster._cli.run import run; "
        "sys.exit(run(['sh', '-c', 'sleep 2; echo whole; exit 5']))"
    )
    result = python("-c", broken)
    assert (result.returncode, result.stdout) == (5, "whole\n")


def test_it_does_not_import_jax():
    check = "import sys, tpucluster._supervisor.driver; sys.exit('jax' in sys.modules)"
    assert python("-c", check).returncode == 0


def test_without_a_supervisor_the_command_takes_its_place(start):
    process = start(*RUN, "--no-supervisor", COUNTS)
    assert pid_in(process, "ready as pid") == process.pid


@pytest.mark.parametrize("number", ["-1", "two", "1.5", "", "1001", "train.py"])
def test_a_bad_number_of_restarts(number):
    result = command("run", "--max-restarts", number, "sh", "-c", "echo ran")
    assert (result.returncode, result.stdout) == (2, "")
    assert "--max-restarts" in result.stderr
    assert "as in --max-restarts 3" in result.stderr


def test_options_after_the_command_are_the_commands():
    result = command("run", "--max-restarts=1", "echo", "--max-restarts", "x", "--help")
    assert result.stdout == "--max-restarts x --help\n"


@pytest.mark.isolated
def test_status_and_stop_know_of_it(start):
    process = start(*RUN, "--max-restarts", "3", "-c", NAPS)
    wait_until(lambda: "Supervisor" in command("status").stdout)
    (supervisor,) = json.loads(command("status", "--json").stdout)["supervisors"]
    assert (supervisor["pid"], supervisor["max_restarts"]) == (process.pid, 3)
    assert command("stop").returncode == 0
    assert process.wait() == 143
    assert "is not started again, because the supervisor has got SIGTERM" in process.output


@pytest.mark.parametrize("counter_rises", [True, False])
def test_a_lack_of_memory_is_named_only_if_the_kernel_has_counted_one(tmp_path, counter_rises):
    """Files stand in for the kernel's. evidence/out_of_memory.py meets the real ones."""
    group = tmp_path / "sys/fs/cgroup"
    group.mkdir(parents=True)
    (group / "memory.events").write_text("oom 0\noom_kill 4\n")
    (group / "memory.max").write_text(f"{8 << 30}\n")
    line = f"echo oom_kill {4 + counter_rises} > {group}/memory.events; kill -9 $$"
    result = python(PROGRAMS / "on_a_machine.py", tmp_path, "run", "sh", "-c", line)
    assert "the command was killed by SIGKILL." in result.stderr
    assert ("likely cause" in result.stderr) == counter_rises
    assert ("of a limit of 8.0 GiB" in result.stderr) == counter_rises


def test_ctrl_c_stops_a_shells_loop(tmp_path):
    line = f"for _ in 1 2; do {shlex.join([*RUN, '-c', NAPS])}; done"
    default = ["env", "--default-signal=INT"]  # A test runner in the background ignores it.
    shell = Process([*default, "bash", "-c", line], os.environ, tmp_path / "log", "")
    with contextlib.closing(shell):
        shell.wait_for("ready as pid")
        os.killpg(shell.pid, signal.SIGINT)
        assert shell.wait(30) == -signal.SIGINT
        assert shell.output.count("ready as pid\n") == 1


@pytest.mark.parametrize("shell", [None, "exec {}", "{}; exit"])
def test_a_signal_by_name_arrives_once(start, shell):
    words = [COUNTS, "--name"]
    line = shlex.join([sys.executable, *map(str, words)])
    trap = "trap : INT USR2; "  # Or the shell would die of them.
    process = start(*RUN, *(("sh", "-c", trap + shell.format(line)) if shell else words))
    wait_until(lambda: any(each.pid == process.pid for each in ask_local_supervisors()))
    for count in (1, 2):
        own_session = ["--session", str(process.pid)]
        subprocess.run(["pkill", "-INT", *own_session, "-f", COUNTS.name], check=True)
        wait_until(lambda: process.output.count("got") >= count)  # noqa: B023
        time.sleep(0.5)
        assert process.output.count("got SIGINT") == count


def test_so_it_does_when_the_sender_is_held_up_between_its_targets(start):
    process = start(*RUN, COUNTS, "--name")
    wait_until(lambda: any(each.pid == process.pid for each in ask_local_supervisors()))
    pgrep = ["pgrep", "--session", str(process.pid), "-f", COUNTS.name]
    others = set(map(int, subprocess.check_output(pgrep).split())) - {process.pid}
    os.kill(process.pid, signal.SIGINT)
    until = time.monotonic() + 0.12
    while time.monotonic() < until:
        pass
    for pid in others:
        os.kill(pid, signal.SIGINT)
    process.wait_for("got SIGINT")
    time.sleep(1)
    assert process.output.count("got SIGINT") == 1


KILLED_ONCE = """
import os
print("ran")
if os.environ["TPUCLUSTER_RESTART_COUNT"] == "0":
    os.kill(os.getpid(), 9)
"""


@pytest.mark.parametrize("words", [["python", "-u", "-"], ["sh", "-c", "python -u; exit $?"]])
def test_a_script_from_standard_input_is_run_again_only_if_it_can_be_read_again(tmp_path, words):
    os.environ["PATH"] = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    options = {"capture_output": True, "text": True, "timeout": 60}
    run = [*RUN, "--max-restarts", "2", *words]
    piped = subprocess.run(run, input=KILLED_ONCE, **options)
    assert (piped.returncode, piped.stdout) == (137, "ran\n")
    assert "Give it a file instead" in piped.stderr
    (tmp_path / "script").write_text(KILLED_ONCE)
    with (tmp_path / "script").open() as script:
        from_file = subprocess.run(run, stdin=script, **options)
    assert (from_file.returncode, from_file.stdout) == (0, "ran\nran\n")


def test_a_pipe_that_nobody_reads_is_no_obstacle_to_a_restart():
    run = [*RUN, "--max-restarts", "2", "-c", KILLED_ONCE]
    assert subprocess.run(run, input=b"", capture_output=True, timeout=60).returncode == 0


@pytest.mark.parametrize("trap", ["trap '' TERM; kill 0", "trap : TERM; kill 0", "kill 0"])
@pytest.mark.parametrize("options", [(), ("--max-restarts", "2")])
def test_an_exit_traps_kill_0_is_no_preemption(trap, options):
    def status_of(*before):
        line = f'trap "{trap}" EXIT; sleep 30 & sleep 1; echo ran'
        result = subprocess.run(
            [*before, "bash", "-c", line], start_new_session=True, capture_output=True, timeout=20
        )
        assert (result.stdout, result.stderr) == (b"ran\n", b"")
        return result.returncode if result.returncode >= 0 else 128 - result.returncode

    os.environ["TPUCLUSTER_RETRY_STATUS"] = "42"
    assert status_of(*RUN, *options) == status_of() == (143 if trap == "kill 0" else 0)
