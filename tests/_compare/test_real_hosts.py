"""Real processes, each with its own copy of the project. REAL_JAX=1 runs them on JAX itself."""

import json
import os
import re
import shutil
import time

import pytest
from children import PROGRAMS, command, program

from harness.jobs import Job

pytestmark = [pytest.mark.spawns, pytest.mark.python]

HEADLINE = "The hosts' files or settings differ"
WATCHED = {"TPUCLUSTER_WATCH": "1"}
WORKER_2 = "worker 2 (127.0.1.3) differs from the other 2 in"


def project(job, host):
    folder = job.folder / f"home-{'abcd'[host]}" / "project"
    if not folder.exists():
        folder.mkdir(parents=True)
        shutil.copy(PROGRAMS / "compared.py", folder / "train.py")
        shutil.copy(PROGRAMS.parent / "stand_in_tpu.py", folder)
        for name in ("model.py", "late.py"):
            (folder / name).write_text("WIDTH = 1\n")
    return folder


def install(job, host, name, version, *, origin=None, installer="pip", text=""):
    site = project(job, host).parent / "site-packages"
    (metadata := site / f"Py_{name}-{version}.dist-info").mkdir(parents=True)
    (metadata / "top_level.txt").write_text(f"{name}\n")
    (metadata / "RECORD").write_text(f"{name}.py,,\n")
    (site / f"{name}.py").write_text(text)
    (metadata / "INSTALLER").write_text(f"{installer}\n")
    if origin is not None:
        (metadata / "direct_url.json").write_text(json.dumps(origin))


def start(job, words=lambda host: [], env=lambda host: {}):
    for host in range(job.pod.size):
        folder = project(job, host)
        site = folder.parent / "site-packages"
        job.start(host, folder / "train.py", *words(host), ALSO_ON_PATH=site, **env(host))
    return job.processes


def finish(job, statuses=0):
    (job.folder / "go").touch()
    assert [host.wait() for host in job.processes] == [statuses] * job.pod.size, job.processes


def assert_warned_once(job, line):
    for host in job.processes:
        host.wait_for(line)
    finish(job)
    assert [host.output.count(HEADLINE) for host in job.processes] == [1] * job.pod.size


@pytest.mark.connects
@pytest.mark.jax
def test_a_stale_file_and_a_flag_are_named_and_no_value_is():
    with Job(3, real=True) as job:
        (project(job, 2) / "model.py").write_text("WIDTH = 'hunter2'\n")
        hosts = start(job, lambda host: ["--lr", "0.375" if host == 2 else "0.125"])
        assert_warned_once(job, f"tpucluster:   {WORKER_2} model.py, and in the value of --lr.\n")
        said = "".join(line for line in hosts[0].output.splitlines() if "tpucluster" in line)
        assert not re.search(r"hunter2|375|125|\b[0-9a-f]{8}", said)


@pytest.mark.parametrize(
    ("words", "env", "what"),
    [
        (["data", "--lr=7", "steps=9"], {}, "the value of --lr"),
        (["data", "--lr", "5", "steps=90"], {}, "the value of steps"),
        (["other", "--lr", "5", "steps=9"], {}, "the value of positional argument 1"),
        (["data", "--lr", "5", "steps=9", "--fast"], {}, "whether --fast is given"),
        (None, {"JAX_ENABLE_X64": "1"}, "whether JAX_ENABLE_X64 is set"),
        (None, {"LIBTPU_INIT_ARGS": "--fuse=false"}, "the value of --fuse in LIBTPU_INIT_ARGS"),
    ],
)
def test_each_kind_of_word_is_named_and_the_fix_for_it_works(words, env, what):
    usual = ["data", "--lr", "5", "steps=9"]

    def play(**more):
        with Job(3, LIBTPU_INIT_ARGS="--fuse=true", **more) as job:
            start(job, lambda n: (n == 2 and words) or usual, lambda n: env if n == 2 else {})
            finish(job)
            return [host.output for host in job.processes]

    outputs = play()
    assert all(f"{WORKER_2} {what}.\n" in output for output in outputs), outputs
    (names,) = re.findall(r"add (\S+) to TPUCLUSTER_COMPARE_IGNORE", outputs[0])
    assert "tpucluster:" not in "".join(play(TPUCLUSTER_COMPARE_IGNORE=names))


def test_a_package_goes_by_its_version_unless_it_came_from_a_path():
    with Job(3, IMPORTS="widgets ours") as job:
        for host in range(3):
            install(job, host, "widgets", "1.0" if host == 2 else "2.0", text=f"# {host}")
            install(job, host, "ours", "0.1", origin={}, text=f"# {host == 2}")
        start(job)
        version = "the version of widgets (1.0, not 2.0)"
        assert_warned_once(job, f"{WORKER_2} ours.py, and in {version}.")


def test_two_hosts_are_shown_and_neither_is_blamed():
    with Job(2, TPUCLUSTER_WATCH="0") as job:
        (project(job, 1) / "model.py").write_text("")
        start(job)
        groups = "worker 0 (127.0.0.1); worker 1 (127.0.1.2)"
        assert_warned_once(job, f"2 groups differ in model.py: {groups}.")


@pytest.mark.parametrize("mode", ["warn", "strict"])
def test_without_initialize_or_the_watch_the_hosts_compare_as_the_backend_starts(mode):
    with Job(3, WITHOUT_INITIALIZE="1", TOGETHER="1", TPUCLUSTER_COMPARE=mode) as job:
        (project(job, 2) / "model.py").write_text("WIDTH = 2\n")
        start(job)
        assert_warned_once(job, f"{WORKER_2} model.py.\n")


def test_what_may_differ_draws_no_word():
    def words(host):
        paths = [f"--log=/runs/2/host-{host}", f"--config={project(job, host)}/a.yaml"]
        name = job.pod.environ(host)["TPU_WORKER_HOSTNAMES"].split(",")[host]
        return [*paths, "--steps", "1", f"--rank={host}", f"seed={100 + host}", f"me={name}"]

    def env(host):
        imports = "gone" if host else "gone logs"
        own = {"JAX_COMPILATION_CACHE_DIR": "abc"[host], "IMPORTS": imports}
        return {**own, "LIBTPU_INIT_ARGS": ["--a=1 --b=2 --xla_dump_to=x", "--b=2 --a=1"][host > 0]}

    with Job(3, THEN="works", TPUCLUSTER_COMPARE="strict", **WATCHED) as job:
        (project(job, 0) / "logs.py").write_text("")
        (project(job, 1) / "model.py").write_bytes(b"WIDTH = 1\r\n")
        for host in range(3):
            (project(job, host) / "a.yaml").write_text("lr: 0.1")
            (project(job, host) / "gone.py").write_text(f"import os; os.remove(__file__) #{host}")
        hosts = start(job, words, env)
        for host in hosts:
            host.wait_for("joined")
        (project(job, 2) / "model.py").write_text("# An edit after the import.")
        time.sleep(1)
        finish(job)
        assert [host.said for host in hosts] == [[], [], []]


@pytest.mark.parametrize("env", [{}, {"WITHOUT_INITIALIZE": "1"}], ids=["initialize", "without"])
@pytest.mark.parametrize("file", ["model.py", "late.py"])
def test_a_difference_is_found_whenever_the_import_comes_and_status_shows_it(file, env):
    with Job(3, THEN="works", **WATCHED, **env) as job:
        (project(job, 2) / file).write_text("WIDTH = 2\n")
        for host in start(job):
            host.wait_for(HEADLINE)
        jobs = json.loads(command("status", "--json").stdout)["jobs"]
        (ours,) = [
            each for each in jobs if each["coordinator_address"].endswith(f":{job.pod.port}")
        ]
        assert [file in line for line in ours["differences"]] == [True]
        assert f"The hosts differ: {ours['differences'][0]}" in command("status").stdout
        assert_warned_once(job, file)


def test_a_host_that_imports_the_file_last_still_counts_for_the_majority():
    with Job(3, THEN="works", **WATCHED) as job:
        (project(job, 2) / "late.py").write_text("WIDTH = 2\n")
        start(job, env=lambda host: {"IMPORTS_AFTER_A_PAUSE": "1"} if host == 1 else {})
        assert_warned_once(job, f"{WORKER_2} late.py.\n")


def test_strict_raises_on_every_host_before_jax_connects():
    with Job(3, TPUCLUSTER_COMPARE="strict", TPUCLUSTER_RETRY_STATUS="42") as job:
        (project(job, 2) / "model.py").write_text("WIDTH = 2\n")
        hosts = start(job)
        finish(job, 1)
        assert all(f"HostConflictError: {HEADLINE}" in host.output for host in hosts)
        assert all(f"{WORKER_2} model.py." in host.output for host in hosts)
        assert not list(job.folder.glob("connect-*"))


def test_under_strict_a_later_difference_is_a_failure():
    asked = {"TPUCLUSTER_EXIT_AFTER": "0", "TPUCLUSTER_RETRY_STATUS": "42"}
    with Job(3, THEN="works", TPUCLUSTER_COMPARE="strict", **asked) as job:
        (project(job, 2) / "late.py").write_text("WIDTH = 2\n")
        hosts = start(job, env=lambda host: {"TPUCLUSTER_REPORT": f"{host}.json"})
        assert [host.wait() for host in hosts] == [1, 1, 1]
        report = json.loads((job.folder / "0.json").read_text())
        assert (report["error"], report["retryable"]) == ("HostConflictError", False)
        assert "late.py" in report["message"]


@pytest.mark.parametrize(
    ("other", "both"), [({"TPUCLUSTER_COMPARE": "off"}, {}), ({}, {"TPUCLUSTER_ROLL_CALL": "0"})]
)
def test_strict_says_when_it_has_no_effect(other, both):
    with Job(2, TPUCLUSTER_COMPARE="strict", **both) as job:
        hosts = start(job, env=lambda host: other if host else {})
        finish(job)
        assert hosts[0].said[0].startswith("TPUCLUSTER_COMPARE=strict has no effect, because")


def test_off_compares_nothing():
    with Job(2, TPUCLUSTER_COMPARE="off") as job:
        hosts = start(job, lambda host: ["ab"[host]])
        finish(job)
        assert [host.said for host in hosts] == [[], []]


@pytest.mark.parametrize(("then", "kind"), [("works", "have not moved"), ("halts", "raised")])
@pytest.mark.parametrize(
    ("text", "reminder"),
    [("WIDTH = 1\n", "No difference was found in the hosts"), ("", f"{WORKER_2} model.py.")],
)
def test_a_stall_and_a_halt_repeat_the_comparison(then, kind, text, reminder):
    with Job(3, THEN=then, TPUCLUSTER_STALL_WARN="2") as job:
        (project(job, 2) / "model.py").write_text(text)
        for host in start(job):
            host.wait_for(kind)
            assert reminder in next(line for line in host.said if kind in line)


def test_a_script_that_has_ended_is_still_the_same_script():
    assert program("takes_stock_after_its_end").stdout == "False True\n"


def test_arguments_that_the_script_edits_after_the_backends_start_are_no_difference():
    with Job(3, THEN="clears its arguments", WITHOUT_INITIALIZE="1", **WATCHED) as job:
        (project(job, 2) / "late.py").write_text("WIDTH = 2\n")
        hosts = start(job, lambda host: ["--lr", "5"])
        assert_warned_once(job, f"{WORKER_2} late.py.\n")
        assert not any("--lr" in host.output for host in hosts)


LAZY = """import sys, types
class Spec:
    name = property(lambda _: print("woken"))
class Lazy(types.ModuleType):
    __dict__ = property(lambda _: print("woken") or {})
sys.modules[__name__].__class__ = Lazy
sys.modules["stand_in"] = types.ModuleType("stand_in")
sys.modules["stand_in"].__spec__ = Spec()
"""
SLOW_DISK = """import sys, time
def on_open(event, arguments):
    if event == "open" and str(arguments[0]).endswith("slow.py") and "slow" in sys.modules:
        time.sleep(100)
sys.addaudithook(on_open)
"""


def test_a_module_whose_dictionary_is_a_property_stays_lazy_and_is_compared():
    with Job(3, IMPORTS="lazy") as job:
        for host in range(3):
            (project(job, host) / "lazy.py").write_text(LAZY + "#" * (host == 2))
        hosts = start(job)
        assert_warned_once(job, f"{WORKER_2} lazy.py.\n")
        assert not any("woken" in host.output for host in hosts)


def test_a_stuck_disk_holds_the_bring_up_for_seconds_only_and_that_is_said():
    with Job(3, IMPORTS="slow") as job:
        for host in range(3):
            (project(job, host) / "slow.py").write_text(SLOW_DISK * (host == 1))
        (project(job, 2) / "model.py").write_text("WIDTH = 2\n")
        hosts = start(job)
        for host in hosts:
            host.wait_for("joined", 30)
        assert [host.output.count("could not be read within 2 s") for host in hosts] == [0, 1, 0]
        assert_warned_once(job, f"{WORKER_2} model.py.\n")


def test_a_checkout_on_one_host_and_a_release_on_the_others():
    with Job(3, IMPORTS="mylib") as job:
        for host in range(2):
            install(job, host, "mylib", "1.0")
        (project(job, 2) / "mylib").mkdir()
        (project(job, 2) / "mylib/__init__.py").touch()
        start(job)
        assert_warned_once(job, f"{WORKER_2} the version of mylib (a copy of its source, not 1.0).")


@pytest.mark.parametrize("name", ["optax", "widgets"])
def test_one_version_from_two_commits(name):
    with Job(3, IMPORTS=name) as job:
        for host, commit in enumerate(["a" * 40, "a" * 40, "b" * 40]):
            install(job, host, name, "1.0", origin={"vcs_info": {"commit_id": commit}})
        start(job)
        versions = "1.0 at bbbbbbbbbb, not 1.0 at aaaaaaaaaa"
        assert_warned_once(job, f"{WORKER_2} the version of {name} ({versions}).")


def test_a_package_is_ignored_by_its_distributions_name_too():
    with Job(2, IMPORTS="widgets", TPUCLUSTER_COMPARE_IGNORE="py-widgets") as job:
        for host in range(2):
            install(job, host, "widgets", f"{host}.0")
        hosts = start(job)
        finish(job)
        assert [host.said for host in hosts] == [[], []]


def test_a_package_of_condas_is_no_own_code():
    fails = "def fail():\n    raise ValueError\n"
    with Job(2, TPUCLUSTER_EXIT_AFTER="0") as job:
        for host in range(2):
            origin = {"url": "file:///build"}
            install(
                job, host, "lib", "1.0", origin=origin, installer="conda", text=fails + "#" * host
            )
            script = "import jax, lib\njax.distributed.initialize()\nlib.fail()\n"
            (project(job, host) / "train.py").write_text(script)
        hosts = start(job)
        finish(job, 1)
        assert HEADLINE not in hosts[0].output
        assert "raised ValueError, at train.py:3." in hosts[0].said[0]


@pytest.mark.parametrize(
    ("words", "env", "name"),
    [
        (lambda _: [], lambda n: {"JAX_ENABLE_X64": str(n)}, "JAX_ENABLE_X64"),
        (lambda _: [], lambda n: {"XLA_FLAGS": f"--xla_fuse={n}"}, "--xla_fuse in XLA_FLAGS"),
        (lambda n: [f"--remat={n}", f"--rank={n}"], lambda _: {}, "--remat"),
        (
            lambda _: [],
            lambda n: {"JAX_NUMPY_RANK_PROMOTION": ["allow", "raise"][n], "JAX_RANK": str(n)},
            "JAX_NUMPY_RANK_PROMOTION",
        ),
    ],
)
def test_a_switch_is_never_a_rank(words, env, name):
    with Job(2) as job:
        start(job, words, env)
        assert_warned_once(job, f"2 groups differ in the value of {name}: worker 0")


@pytest.mark.parametrize("file", ["run.yaml", "base.yaml"])
def test_a_configuration_file_is_named_and_its_content_is_not(file):
    with Job(3) as job:
        for host in range(3):
            (project(job, host) / "run.yaml").write_text("base_config: base.yaml\n")
            (project(job, host) / "base.yaml").write_text("steps: 1\n")
            (project(job, host) / "out.yaml").write_text(f"host: {'abc'[host]}\n")
        with (project(job, 2) / file).open("a") as text:
            text.write("lr: 0.375\n")
        os.mkfifo(job.folder / "pipe.yaml")
        hosts = start(job, lambda _: ["--config", "run.yaml", "--output=out.yaml", "pipe.yaml"])
        assert_warned_once(job, f"{WORKER_2} {file}.\n")
        assert "375" not in hosts[0].output


def test_what_is_left_out_is_said_once_and_status_shows_what_was_compared():
    with Job(2, THEN="works", IMPORTS="huge", **WATCHED) as job:
        for host in range(2):
            (project(job, host) / "huge.py").write_text(f"#{host}" * 2_200_000)
            (project(job, host) / "run.yaml").write_text("lr: 1")
        hosts = start(job, lambda _: ["run.yaml"])
        for host in hosts:
            host.wait_for("joined")
        time.sleep(1)
        jobs = json.loads(command("status", "--json").stdout)["jobs"]
        text = command("status").stdout
        finish(job)
        left_out = "huge.py, for being over 4,096 KiB"
        assert [host.said for host in hosts] == [[f"the comparison leaves out {left_out}."]] * 2
        (ours,) = [each for each in jobs if each["coordinator_address"].endswith(str(job.pod.port))]
        assert ours["compared"]["configuration_files"] == ["run.yaml"]
        assert (ours["compared"]["arguments"], ours["compared"]["left_out"]) == (1, [left_out])
        assert re.search(rf"Compared on this host: \d+ files of code, run.yaml, .*{left_out}", text)


HYDRA = """import hydra, jax
@hydra.main(config_path="conf", config_name="config", version_base="1.1")
def main(config):
    jax.distributed.initialize()
main()
"""


@pytest.mark.parametrize("stale", [None, "conf/model/large.yaml", "conf/config.yaml"])
def test_a_hydra_program_with_a_folder_of_output_for_each_host(stale):
    pytest.importorskip("hydra")
    with Job(3) as job:
        for host in range(3):
            folder = project(job, host)
            (folder / "conf/model").mkdir(parents=True)
            (folder / "train.py").write_text(HYDRA)
            (folder / "conf/config.yaml").write_text("defaults:\n  - model: small\n  - _self_\n")
            for name in ("small", "large"):
                (folder / f"conf/model/{name}.yaml").write_text("width: 1\n")
        if stale:
            with (project(job, 2) / stale).open("a") as text:
                text.write("depth: 2\n")
        hosts = start(job, lambda host: ["model=large", f"hydra.run.dir=out/host-{host}"])
        if stale:
            assert_warned_once(job, f"{WORKER_2} {stale}.\n")
        finish(job)
        assert stale or [host.said for host in hosts] == [[], [], []]
