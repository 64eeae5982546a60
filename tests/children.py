"""Bounded child processes."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

from harness import GUARD
from tpucluster.testing._layout import without_real_cluster

SECONDS = 120
PROGRAMS = Path(__file__).parent / "programs"


def clean_environ():
    """This process's variables, without a real cluster's, and with the guard."""
    kept = without_real_cluster(os.environ)
    return {
        **{
            name: text
            for name, text in kept.items()
            if not name.startswith(("JAX_", "TPUCLUSTER_"))
        },
        "GCE_METADATA_IP": "127.0.0.1:1",
        "JAX_PLATFORMS": "cpu",
        "OPENBLAS_NUM_THREADS": "1",  # Its idle threads spin, for a sixth of each import of JAX.
        "PYTHONPATH": os.pathsep.join(
            map(str, [GUARD, PROGRAMS.parent, PROGRAMS, GUARD.parent.parent])
        ),
    }


def python(*arguments, env=None, timeout=SECONDS, **options):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=timeout,
        **options,
    )


def program(name, *arguments, **options):
    """Run a file of programs/, which must succeed, and return what it printed."""
    result = python(PROGRAMS / f"{name}.py", *arguments, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def command(*arguments, **options):
    return python("-m", "tpucluster", *arguments, **options)


@contextlib.contextmanager
def background(*arguments, env=None):
    process = subprocess.Popen(
        [sys.executable, "-u", *map(str, arguments)],
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    with process:
        try:
            yield process
        finally:
            process.kill()


def line_of(program, text):
    """Where a file of programs/ has that text."""
    lines = (PROGRAMS / program).read_text().splitlines()
    (number,) = [number for number, line in enumerate(lines, 1) if text in line]
    return f"{program}:{number}"
