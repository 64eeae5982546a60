"""Starting an emulated pod's hosts step by step, and judging what became of them."""

from harness.waiting import wait_until
from tpucluster._host.tcp import listening_sockets

FALLBACK = "going on without the roll call"


def ready(pod, *numbers, **options):
    hosts = [pod.start(number, hold=True, **options) for number in numbers]
    for host in hosts:
        host.wait_until_ready()
    return hosts


def release(*hosts):
    for host in hosts:
        host.release()


def finish(*hosts):
    release(*hosts)
    return [host.wait() for host in hosts]


def assert_connected(results, *, warned=False):
    size = len(results)
    outcomes = sorted((r.host, r.process_id, r.total) for r in results)
    assert outcomes == [(n, n, size * (size + 1) // 2) for n in range(size)], results
    assert any(FALLBACK in result.output for result in results) == warned


def assert_raised(results, error_type, *words, within):
    for result in results:
        assert (result.error_type, result.returncode) == (error_type, 1), result
        assert [word for word in words if str(word) not in result.error] == [], result.error
        assert result.seconds <= within


def wait_for_roll_call(pod):
    wait_until(lambda: listening_sockets(pod.port))


def wait_for_text(host, text, seconds=60):
    wait_until(lambda: text in host.output, seconds)
