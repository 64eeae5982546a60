"""Stands in for gcloud, with its retries, its batches and its exit status, over real ssh."""

import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

HOSTS = os.environ["SSH_HOSTS"].split()
ATTEMPTS = 10
BATCH = 2  # gcloud's is 64. Scaled down, a small pod shows what a large one would.


def option(name):
    return next((word.partition("=")[2] for word in sys.argv if word.startswith(f"{name}=")), None)


def ssh(host):
    return subprocess.run(
        ["ssh", "-nF", os.environ["SSH_CONFIG"], host, option("--command")], timeout=600
    ).returncode


def ssh_with_retries(host):
    """It takes 255 for a fault of SSH, and runs the command again."""
    for _ in range(ATTEMPTS):
        if (status := ssh(host)) != 255:
            break
        time.sleep(0.5)
    return status


def hosts_of(names):
    """One slice's hosts, if the node's name ends in its number."""
    number = re.search(r"-(\d+)$", "".join(names))
    size = len(HOSTS) // int(os.environ.get("SLICES", 1))
    return HOSTS[int(number[1]) * size :][:size] if number else HOSTS


def main(words):
    if "list-instances" in words:
        assert {"--zone", "--uri"} <= set(words)
        return print(*(f"projects/p/zones/z/instances/{host}" for host in HOSTS), sep="\n")
    if words[:2] == ["compute", "ssh"]:
        return ssh(words[2].rpartition("/")[2])
    assert option("--worker") == "all"
    hosts = HOSTS if "queued-resources" in words else hosts_of(words[4:5])
    size = BATCH if "queued-resources" in words else len(hosts)  # Whatever --batch-size says.
    statuses = []
    for start in range(0, len(hosts), size):
        with ThreadPoolExecutor(size) as pool:
            statuses += pool.map(ssh_with_retries, hosts[start : start + size])
    return next(filter(None, statuses), 0)


sys.exit(main(sys.argv[1:]))
