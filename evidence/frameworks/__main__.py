"""python -m evidence.frameworks NAME [--healthy]: fails unless what is logged is right."""

import json
import os
import re
import shlex
import signal
import sys
import time
from pathlib import Path

from evidence import ROOT, namespaces
from evidence.launchers import recipe
from harness.jobs import Job

HERE = Path(__file__).parent
SECONDS = 400
ASKED = {"TPUCLUSTER_STALL_EXIT": "20"}
ASKED |= {"TPUCLUSTER_RETRY_STATUS": "42", "TPUCLUSTER_EXIT_AFTER": "0"}
TINY_MAXTEXT = """hardware=cpu dataset_type=synthetic attention=dot_product steps=300
    base_emb_dim=16 base_mlp_dim=16 base_num_query_heads=2 base_num_kv_heads=2 head_dim=8
    base_num_decoder_layers=1 vocab_size=64 max_target_length=16 per_device_batch_size=1
    checkpoint_period=100 enable_tensorboard=False""".split()  # noqa: SIM905
# With the cache of an earlier run, its first step hangs on the CPU, on JAX alone too.
MAXTEXT_WORDS = [*TINY_MAXTEXT, "base_output_directory=$FOLDER", "jax_cache_dir=$FOLDER/cache"]
ORBAX_SHOWS = {
    "only-0-saves": r"worker 0 \(127.0.0.1\): .*with_orbax.py:\d+ in main, in orbax\n",
    "loader": r'Its thread "prefetch" raised OSError: bad shard 3, at with_orbax.py',
    "unshared": r"with_orbax.py:\d+ in main, in orbax\n",
}


def start(job, rank, line):
    env = {"FOLDER": str(job.folder), "TPUCLUSTER_REPORT": f"{rank}.json", "HOST": str(rank)}
    if "hardware=cpu" in line:  # There MaxText takes its ranks from these.
        env |= {"JAX_COORDINATOR_ADDRESS": "localhost", "JOB_COMPLETION_INDEX": str(rank)}
        env |= {"JOB_INDEX": "0", "PROCESSES_IN_JOB": "2", "JAX_PROCESS_COUNT": "2"}
    return job.start(rank, line, before=["sh", "-c"], TPUCLUSTER_ENABLE="", **env)


def new_job(size=2):
    return Job(size, real=True, environment="gce", DECOUPLE_GCLOUD="TRUE", **ASKED)


def play(command, size=2, on_last_host=""):
    """Each host's status and output, and process 0's report. ``command`` is a line for sh."""
    with new_job(size) as job:
        for rank in range(size):
            start(job, rank, f"{command} {on_last_host}" if rank == size - 1 else command)
        statuses = [host.wait(SECONDS) for host in job.processes]
        path = job.folder / "0.json"
        report = json.loads(path.read_text()) if path.exists() else None
        return statuses, [host.output for host in job.processes], report


def said(output):
    lines = re.findall(r"tpucluster: (?!after \d|process \d of).*\n", output)
    return "".join(lines)


def is_silent(command, size=2):
    statuses, outputs, report = play(command, size)
    assert (statuses, report) == ([0] * size, None), (statuses, outputs[-1][-6000:])
    assert not any(map(said, outputs)), said(outputs[0])
    print("healthy: trained, and nothing was logged", flush=True)


def shows(command, pattern, size=2):
    statuses, outputs, report = play(command, size)
    print(said(outputs[0]), flush=True)
    assert statuses == [42] * size, (statuses, outputs[-1][-6000:])
    assert all(re.search(pattern, said(output)) for output in outputs), pattern
    assert re.search(pattern, "".join(f"{line}\n" for line in report["picture"])), report
    return report


def differs(command, argument, what, size=2):
    """The last host is given one more argument. MaxText then hangs, and the others finish."""
    _, outputs, _ = play(command, size, argument)
    print(said(outputs[0]), flush=True)
    for text in map(said, outputs):
        assert (text.count("may silently differ"), f" in {what}" in text) == (1, True), text


def gets_through_the_night(words):
    """The README's line, with a stall limit of seconds, and none of this file's variables."""
    (line,) = re.findall(r"^tpucluster run (.*) train.py$", (ROOT / "README.md").read_text(), re.M)
    words = [*words, "run_name=first", "steps=100000", "enable_autocheckpoint=true"]
    words.remove("steps=300")
    command = run("with_unlucky_maxtext.py", *words, options=line.replace("30m", "20s"))
    statuses, outputs, report = play(f"unset {' '.join(ASKED)}; {command}")
    print(said(outputs[0]), flush=True)
    assert (statuses, report["error"]) == ([42, 42], "Preempted"), (statuses, outputs[-1][-6000:])
    assert [each["error"] for each in report["earlier"]] == ["Killed", "Stalled"], report
    attempts = outputs[0].split("starting the command again")
    firsts = [re.findall(r"completed step: (\d+)", each)[0] for each in attempts]
    assert firsts == ["0", "101", "201"], firsts
    print("killed, stalled and preempted: resumed twice, and exited with 42", flush=True)


def explains_a_halt(words):
    for fewer, finding in enumerate(["", "evaluate 13 times, where process 0"]):
        with new_job() as job:
            line = f"FEWER={fewer} {run('with_halted_maxtext.py', 'run_name=first', *words)}"
            hosts = [start(job, rank, line) for rank in range(2)]
            for host in hosts:
                host.wait_for("halted at", SECONDS)
                host.wait_for(finding, SECONDS)
            seconds = time.monotonic() - float(re.findall(r"halted at (\S+)", hosts[0].output)[0])
            assert [host.wait(SECONDS) for host in hosts] == [1, 1], hosts[0].output[-6000:]
            print(said(hosts[0].output), flush=True)
            assert [" launched " in said(host.output) for host in hosts] == [bool(fewer)] * 2
    print(f"halted: the program was named after {seconds:.2f} s", flush=True)
    assert seconds < 5


def saves_when_preempted(words):
    """Through a shell script, which dies of the SIGTERM at once."""
    with new_job() as job:
        script = 'python -m maxtext.trainers.pre_train.train "$@"\necho trained\n'
        (job.folder / "job.sh").write_text(script)
        words = [word for word in words if not word.startswith(("steps=", "checkpoint_period="))]
        words += ["run_name=first", "checkpoint_period=1000000", "enable_autocheckpoint=true"]
        line = f"exec tpucluster run --max-restarts 2 bash job.sh {' '.join(words)}"
        hosts = [start(job, rank, f"{line} steps=1000000") for rank in range(2)]
        hosts[0].wait_for("completed step: 30,", SECONDS)
        for host in hosts:
            os.killpg(host.pid, signal.SIGTERM)
        assert [host.wait(SECONDS) for host in hosts] == [42, 42], hosts[0].output[-6000:]
        print(said(hosts[0].output), flush=True)
        assert [said(host.output).count("\n") for host in hosts] == [1, 1]
        saved = max(int(each.name) for each in job.folder.glob("*/checkpoints/[0-9]*"))
        assert saved >= 30, saved
        hosts = [start(job, rank, f"{line} steps={saved + 10}") for rank in range(2)]
        assert [host.wait(SECONDS) for host in hosts] == [0, 0], hosts[0].output[-6000:]
        steps = re.findall(r"completed step: (\d+)", hosts[0].output)
        assert (int(steps[0]), "trained" in hosts[0].output) == (saved + 1, True), steps
    print(f"preempted: saved at step {saved}, and resumed from there", flush=True)


def keeps_its_checkpoint():
    """The manual's example, in which one host raises while a slow save is on its way."""
    statuses, outputs, _ = play(f"TPUCLUSTER_EXIT_AFTER=60 {run('with_a_save.py', '$FOLDER')}")
    assert (statuses, "saved: ['1']" in outputs[0]) == ([1, 1], True), outputs[0][-6000:]
    print("a host raised during a save, and the checkpoint was completed", flush=True)


def run(script, *words, options=""):
    return f"tpucluster run {options} {shlex.quote(str(HERE / script))} {' '.join(words)}"


def blocked_line(script):
    lines = (HERE / script).read_text().splitlines()
    return rf"{script}:{next(n for n, line in enumerate(lines, 1) if 'blocked line' in line)}\b"


def healthy_command(name):
    if name == "maxtext":
        return " ".join([recipe("maxtext").strip(), *MAXTEXT_WORDS])
    if name == "hydra":
        return run("with_hydra.py", "hydra.run.dir=$FOLDER/host-$HOST", "shard=$HOST")
    return run(f"with_{name}.py", "none", "$FOLDER")


def check():
    name = sys.argv[1]
    script = f"with_{name}.py"
    if name == "hydra" or "--healthy" in sys.argv:
        is_silent(healthy_command(name))
    elif name == "orbax":
        is_silent(run(script, "none", "$FOLDER"), size=3)
        differs(run(script, "none", "$FOLDER"), "--stale", "whether --stale is given", size=3)
        keeps_its_checkpoint()
        for fault, pattern in ORBAX_SHOWS.items():
            report = shows(run(script, fault, "$FOLDER"), pattern, size=3)
            assert fault == "loader" or "share" in report["fix"], report
    elif name == "maxtext":
        words = list(MAXTEXT_WORDS)
        healthy = healthy_command(name)
        is_silent(healthy)
        differs(healthy, "learning_rate=0.002", "whether learning_rate is given")
        shows(run(script, "run_name=first", *words), blocked_line(script))
        words[-1] = "jax_cache_dir="
        explains_a_halt(words)
        gets_through_the_night(words)
        saves_when_preempted(words)
    else:
        is_silent(run(script, "none", "$FOLDER"))
        differs(run(script, "none", "$FOLDER"), "--stale", "whether --stale is given")
        report = shows(run(script, "loader", "$FOLDER"), blocked_line(script))
        assert f"at {script}:" in report["message"], report


if __name__ == "__main__":
    sys.exit(namespaces.run_inside(check, "evidence.frameworks", seconds=6 * SECONDS))
