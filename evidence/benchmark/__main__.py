"""python -m evidence.benchmark [--plot FILE] [PART...]: prints tables; fails on a missed target."""

import argparse
import functools
import importlib.metadata
import os
import platform
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from evidence.benchmark import connecting, crowd, detection, failing, supervising
from tpucluster.testing import Pod

IMPORT = "import time; t = time.perf_counter(); import tpucluster; print(time.perf_counter() - t)"
missed = []


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def duration(seconds):
    if seconds is None:
        return "never"
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.{int(seconds < 0.01)}f} ms"


def spread(values, text=duration):
    """The median, with the least and the greatest."""
    return f"{text(statistics.median(values))} ({text(min(values))} to {text(max(values))})"


def microseconds(seconds):
    return f"{seconds * 1e6:.1f} µs"


def target(name, holds):
    if not holds:
        missed.append(name)


def compare_detection():
    header("", "JAX alone", "tpucluster")
    for environment, name, repeats in [
        ("gce", "GCE", 50),
        ("gke", "GKE without TPU attributes", 3),
    ]:
        stock, ours = (
            detection.cost(detect, environment, repeats)
            for detect in (detection.jax_alone, detection.ours)
        )
        row(f"Metadata requests, {name}", stock[0], ours[0])
        row(f"Detection time, {name}", duration(stock[1]), duration(ours[1]))


def compare_connecting():
    for hosts in (4, 8):
        floor, ours, alone = connecting.side_by_side(hosts, 15)
        row(f"Time to connected, {hosts} processes, process 0 first", spread(floor), "")
        row(f"Time to connected, {hosts} processes, process 0 last", spread(alone), spread(ours))
        target(f"{hosts} processes", statistics.median(ours) <= statistics.median(floor) + 0.03)
    late = [[connecting.time_to_connected(4, {0: 20}, s) for _ in range(3)] for s in (True, False)]
    row("Time to connected, 4 processes, process 0 late by 20 s", *map(spread, late))
    target("a late process 0", statistics.median(late[1]) <= 0.5)
    times = [connecting.time_to_named(stock) for stock in (True, False)]
    row("Time until a missing host is named", *map(duration, times))
    target("a missing host is named", times[1] is not None)


def measure_import():
    command = [sys.executable, "-c", IMPORT]
    times = [float(subprocess.check_output(command, timeout=60)) for _ in range(15)]
    row("`import tpucluster`", "", spread(times))
    target("import time", statistics.median(times) <= 0.02)


def measure_enable():
    def start(value):
        began = time.perf_counter()
        environ = {**os.environ, "PYTHONPATH": "", "TPUCLUSTER_ENABLE": value}
        subprocess.run(
            [sys.executable, "-c", "pass"], env=environ, check=True
        )  # A time-out would poll.
        return time.perf_counter() - began

    added = [start("1") - start("") for _ in range(41)]
    row("What `TPUCLUSTER_ENABLE` adds to Python's start", "", spread(added))
    target("start-up time", statistics.median(added) < 0.01)


def measure_hook():
    def cost(*words):
        command = [sys.executable, str(Path(__file__).with_name("hook.py")), *words]
        with Pod(1) as pod:
            outputs = [
                subprocess.check_output(command, env=pod.environ(0), timeout=60) for _ in range(5)
            ]
        seconds, modules = zip(*(map(float, each.split()[-2:]) for each in outputs), strict=True)
        return statistics.median(seconds), f"{spread(seconds)}, {max(modules):.0f} modules"

    row("What it adds to `import jax`", "", cost("hooked")[1])
    seconds, text = cost("hooked", "computes")
    row("The same, up to a first computation", "", text)
    target("the hook's cost", seconds < 0.03)
    for way, name in (("installed", "`install()`"), ("hooked", "`TPUCLUSTER_ENABLE`")):
        alone, ours = cost("connects"), cost(way, "connects")
        row(f"From `import jax` to connected, a job of one, {name}", alone[1], ours[1])
        target(f"a job of one, {name}", ours[0] <= alone[0] + 0.03)


def measure_commands():
    """On a host of a healthy pod, and of one whose list has 12,500."""
    large = {"TPU_WORKER_HOSTNAMES": ",".join(f"w{n}" for n in range(12500))}
    large |= {"TPU_HOST_BOUNDS": "25,25,20", "JAX_COORDINATOR_ADDRESS": "127.0.0.1"}

    def seconds(pod, words, more):
        began = time.perf_counter()
        command = [sys.executable, "-m", "tpucluster", *words.split()]
        result = subprocess.run(command, env=pod.environ(0) | more, capture_output=True, timeout=60)
        assert result.returncode == (words == "status"), result  # It finds no job.
        return time.perf_counter() - began

    header("Command", "A job of one", "A pod of 12,500")
    with Pod(1, environment="gke") as pod:
        for words in ("detect", "env", "doctor", "status", "run -c pass"):
            times = [[seconds(pod, words, more) for _ in range(7)] for more in ({}, large)]
            row(f"`tpucluster {words}`", *map(spread, times))
            target(words, max(map(statistics.median, times)) < 1)
        stopping = [sys.executable, "-m", "evidence.benchmark.stopping"]
        times = list(map(float, subprocess.check_output(stopping, timeout=400).split()))
        row("`tpucluster stop`", spread(times), "")
        target("stop", statistics.median(times) < 1.5)  # It waits 0.5 s for a successor.
        for call in ("detect()", "is_installed()", "may_take(1).__enter__()"):
            timed = f"import time, tpucluster; t = time.perf_counter(); tpucluster.{call}; "
            command = [sys.executable, "-c", f"{timed}print(time.perf_counter() - t)"]
            times = [
                [
                    float(subprocess.check_output(command, env=pod.environ(0) | more))
                    for _ in range(7)
                ]
                for more in ({}, large)
            ]
            row(f"The first `{call.partition('(')[0]}()`", *map(spread, times))


def measure_crowds():
    header("Peers", "Process 0's CPU", "CPU a peer", "Peak memory")
    each = []
    for peers in (1250, 2500, 5000, 12500):
        runs = [crowd.measure(peers) for _ in range(3)]
        seconds, mebibytes = (statistics.median(r[k] for r in runs) for k in ("cpu", "mebibytes"))
        each.append(seconds / peers)
        cpu = spread([run["cpu"] for run in runs])
        row(f"{peers:,}", cpu, f"{each[-1] * 1e6:.0f} µs", f"{mebibytes:.0f} MiB")
        target(f"{peers} peers", seconds <= 5 and mebibytes <= 100)
    target("linear growth", each[-1] <= 2 * each[0])
    runs = [crowd.measure(12500, all_differ=True) for _ in range(3)]
    seconds, mebibytes = (statistics.median(r[k] for r in runs) for k in ("cpu", "mebibytes"))
    row(
        "12,500, which all differ", spread([run["cpu"] for run in runs]), "", f"{mebibytes:.0f} MiB"
    )
    target("peers that all differ", seconds <= 5 and mebibytes <= 100)


def measure_comparison():
    """It needs MaxText, and so runs in `nox -s frameworks`."""
    maxtext = "maxtext.trainers.pre_train.train"
    projects = {
        "MaxText from a wheel": ([maxtext], 0.02),
        "MaxText from its source": ([maxtext, connecting.copy_maxtext], 0.02),
        "2,240 files, 72 MB": (["large", connecting.write_large_project], 0.2),
    }
    header("Project", "Without the comparison", "What that adds", "Target")
    for name, (project, limit) in projects.items():
        on, off = connecting.with_project(*project)
        added = [one - other for one, other in zip(on, off, strict=True)]
        row(name, spread(off), spread(added), duration(limit))
        target(f"the comparison of {name}", statistics.median(added) <= limit)


def compare_failing():
    header("", "JAX alone", "tpucluster")
    mishaps = {"raise": "an exception", "kill": "a kill"}
    with ThreadPoolExecutor() as pool:  # They only wait, for minutes.
        stock = list(pool.map(failing.time_to_known, mishaps, [True, True]))
    for (mishap, name), alone in zip(mishaps.items(), stock, strict=True):
        ours = [failing.time_to_known(mishap, False) for _ in range(5)]
        row(f"From {name} until the other hosts know", duration(alone), spread(ours))
        target(f"{name} is named", max(ours) < 1)


def compare_steps():
    alone, ours = zip(*map(failing.step_pair, range(7)), strict=True)
    added = [one - other for one, other in zip(ours, alone, strict=True)]
    row("A tiny step", spread(alone, microseconds), spread(ours, microseconds))
    row("What the watch adds to it", "", spread(added, microseconds))
    target("step time", statistics.median(added) <= 2e-6)


def measure_watched_crowd():
    runs = [crowd.measure(12500, crowd.measure_watch) for _ in range(3)]
    runs = [crowd.measure(12500, crowd.measure_halt) | run for run in runs]
    median = {name: statistics.median(run[name] for run in runs) for name in runs[0]}
    header("With 12,500 peers", "Measured", "Target")
    for name, key, text, limit, limit_text in [
        ("A failure reaches every peer", "failure", duration, 2, "2 s"),
        ("A stall of all reaches every peer", "stall", duration, 3, "3 s"),
        ("The program that differs is named to every peer", "halt", duration, 5, "5 s"),
        ("`tpucluster status`", "status", duration, 3, "3 s"),
        ("`status --sample`, beyond its own time", "sample", duration, 3, "3 s"),
        ("A working process 0's share of a core", "idle", "{:.4%}".format, 0.0001, "0.01%"),
        ("Process 0's peak memory", "peak", "{:.0f} MiB".format, 100, "100 MiB"),
    ]:
        row(name, spread([run[key] for run in runs], text), limit_text)
        target(name, median[key] < limit)


def measure_status_everywhere():
    header("`status` on every host at once", "Process 0's CPU", "A failure meanwhile reaches all")
    for command, is_brief in (("status", True), ("status --json", False)):
        cpu = []
        for peers in (1024, 2048):
            then = functools.partial(crowd.measure_status_everywhere, is_brief=is_brief)
            runs = [crowd.measure(peers, then) for _ in range(3)]
            seconds, failure = (
                statistics.median(r[k] for r in runs) for k in ("status cpu", "failure")
            )
            cpu.append(seconds)
            figures = (spread([run[key] for run in runs]) for key in ("status cpu", "failure"))
            row(f"`{command}`, {peers:,} peers", *figures)
            target(f"a failure goes ahead of {command}", failure < 1)
        target("status has a linear cost", not is_brief or cpu[1] < 3 * cpu[0])


def measure_supervisor():
    header("Under `tpucluster run`", "Measured", "Target")
    delays = [supervising.delay_of_first_line() for _ in range(15)]
    mebibytes, shares = zip(*(supervising.idle_cost() for _ in range(3)), strict=True)
    starts, restarts = zip(*(supervising.start_and_restart() for _ in range(5)), strict=True)
    news = [supervising.time_for_news(12500) for _ in range(3)]
    restart_limit = statistics.median(starts) + 1
    row("From the launch to connected, 4 processes", spread(starts), "")
    for name, values, text, limit, limit_text in [
        ("From a kill to connected again", restarts, duration, restart_limit, "1 s more"),
        ("The script's first line runs later by", delays, duration, 0.15, "150 ms"),
        ("An idle supervisor's memory", mebibytes, "{:.0f} MiB".format, 40, "40 MiB"),
        ("Its share of a core", shares, "{:.4%}".format, 0.0001, "0.01%"),
        ("A death reaches 12,500 supervisors", news, duration, 1, "1 s"),
    ]:
        row(name, spread(values, text), limit_text)
        target(name, statistics.median(values) < limit)


def compare_success(plot_path):
    stock, ours = map(detection.success_shares, (detection.jax_alone, detection.ours))
    header("Requests reset", *(f"{100 * rate:g}%" for rate in detection.RATES))
    for name, shares in [("JAX alone", stock), ("tpucluster", ours)]:
        for size in detection.POD_SIZES:
            row(f"{name}, {size} hosts", *(f"{share:.0%}" for share in shares[size]))
    target("every pod is detected", min(map(min, ours.values())) == 1)
    if plot_path:
        importlib.import_module("evidence.benchmark.plot").draw(stock, ours, plot_path)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--plot", metavar="FILE", help="draw success against fault rate")
    parser.add_argument("parts", nargs="*", help="such as speed, step or crowd; else all")
    options = parser.parse_args()
    jax, cores = importlib.metadata.version("jax"), f"{os.cpu_count()} {platform.machine()} cores"
    print(f"JAX {jax}, Python {platform.python_version()}, {cores}")
    parts = {
        "speed": [
            compare_detection,
            compare_connecting,
            measure_import,
            measure_enable,
            measure_hook,
            measure_commands,
        ],
        "failing": [compare_failing],
        "step": [compare_steps],
        "crowd": [measure_crowds, measure_watched_crowd, measure_status_everywhere],
        "supervisor": [measure_supervisor],
        "success": [lambda: compare_success(options.plot)],
    }
    for part in options.parts or parts:
        for measure in {**parts, "comparison": [measure_comparison]}[part]:
            measure()
    if missed:
        print("\nMissed targets:", "; ".join(missed))
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
