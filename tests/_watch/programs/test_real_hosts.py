"""Real JAX processes name the program in which they differ."""

import json

import pytest
from children import PROGRAMS

from harness.jobs import Job

pytestmark = [pytest.mark.jax, pytest.mark.connects]

SCRIPT = PROGRAMS / "differing.py"
DIFFER = "the hosts run different programs: worker 2 (127.0.1.3) launched "
FINDINGS = {
    "sizes_a_cache": (
        f"{DIFFER}decode for float32[27, 8], where the other 2 launched it for float32[21, 8]. "
        "Usually a size"
    ),
    "has_fewer_batches": (
        f"{DIFFER}embed 13 times, where the other 2 launched embed 14 times. Usually one"
    ),
    "has_fewer_batches_ahead_of_time": " 14 times. Usually one host's data",
    "loads_in_threads": (
        f"{DIFFER}decode for float32[7, 8], where the other 2 launched it for float32[5, 8]. "
        "Threads"
    ),
    "swaps_two_calls": f"{DIFFER}call 2 of decode, where the other 2 launched call 2 of embed.",
    "has_another_constant": f"{DIFFER}<lambda>, where the other 2 launched it with another body.",
}
BEHIND = (
    "worker 2 (127.0.1.3) is behind, having launched embed 9 times, where the other 2 launched "
    "embed 14 times."
)


def about_programs(host):
    return [line for line in host.said if " launched " in line and " raised " not in line]


@pytest.mark.parametrize("name", FINDINGS)
def test_after_a_halt_every_host_names_the_difference(name):
    with Job(3, real=True) as job:
        hosts = [
            job.start(n, SCRIPT, name, "halts", TPUCLUSTER_REPORT=f"{n}.json") for n in range(3)
        ]
        for number, host in enumerate(hosts):
            assert host.wait() == 1, host
            (line,) = about_programs(host)
            assert FINDINGS[name] in line
            assert line[1:] in json.loads((job.folder / f"{number}.json").read_text())["message"]


@pytest.mark.parametrize("is_supervised", [False, True])
def test_hosts_that_are_ended_at_once_name_it_first(is_supervised):
    with Job(3, real=True, TPUCLUSTER_EXIT_AFTER="0") as job:
        start = job.run if is_supervised else job.start
        words = (SCRIPT, "sizes_a_cache", "halts_on_one")
        hosts = [start(n, *words, TPUCLUSTER_REPORT=f"{n}.json") for n in range(3)]
        for number, host in enumerate(hosts):
            assert host.wait() == 1, host
            assert [FINDINGS["sizes_a_cache"] in line for line in about_programs(host)] == [True]
            assert "float32[27, 8]" in (job.folder / f"{number}.json").read_text()


@pytest.mark.parametrize("name", ["differs_as_usual", "agrees_under_debug_nans"])
def test_a_normal_difference_is_not_named(name):
    with Job(3, real=True) as job:
        for host in job.start_all(SCRIPT, name, "halts"):
            assert host.wait() == 1, host
            assert "different launch id" in host.said[0]
            assert about_programs(host) == []


def test_nor_is_a_program_that_only_one_host_has_from_its_cache():
    always = {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    with Job(3, real=True, **always) as job:
        for _ in range(2):
            words = (SCRIPT, "reads_a_cache", "halts")
            hosts = [job.start(n, *words, JAX_COMPILATION_CACHE_DIR=f"cache-{n}") for n in range(3)]
            assert [(host.wait(), about_programs(host)) for host in hosts] == [(1, [])] * 3, hosts


@pytest.mark.parametrize("name", ["has_fewer_batches", "is_behind"])
def test_a_stall_and_status_name_it(name):
    finding = FINDINGS.get(name, BEHIND)
    with Job(3, real=True, TPUCLUSTER_STALL_WARN="4") as job:
        hosts = job.start_all(SCRIPT, name, "hangs")
        for host in hosts:
            host.wait_for(finding)
        assert name != "is_behind" or about_programs(hosts[0])[-1] == BEHIND
        text = job.start(0, "-m", "tpucluster", "status")
        as_json = job.start(0, "-m", "tpucluster", "status", "--json")
        text.wait()
        as_json.wait()
        assert finding[1:] in text.output
        jobs = json.loads(as_json.output)["jobs"]
        (ours,) = [
            each for each in jobs if each["coordinator_address"].endswith(f":{job.pod.port}")
        ]
        assert ours["programs"]["ranks"] == [2]
        assert (ours["programs"]["fix"] is None) == (name == "is_behind")
