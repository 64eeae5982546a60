"""Breaks a copy of tpucluster in several ways, and checks that the chaos run notices each."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from evidence import ROOT

MUTANTS = {
    "the rank ignores the slice": (
        "_detect/resolver.py",
        "rank = self.slice_id.value * len(self.slice_list.hosts) +",
        "rank =",
    ),
    "an error page passes for tpu-env": (
        "_detect/resolver.py",
        'self.metadata.get("tpu-env", parse_tpu_env)',
        'self.metadata.get("tpu-env", lambda t: {} if "<html>" in t else parse_tpu_env(t))',
    ),
    "5xx is not retried": ("_metadata/key_read.py", "reply.status >= 500", "False"),
    "a foreign exception escapes": (
        "_metadata/connection.py",
        "raise self._diagnose(error, seconds) from None",
        "raise",
    ),
    "metadata ignores the time-out": (
        "_bringup.py",
        "Resolver(self.settings, arguments, self.deadline)",
        "Resolver(self.settings, arguments)",
    ),
    "peers are released too early": ("_rollcall/server.py", " and self._service_is_up()", ""),
    "versions are not compared": ("_rollcall/roster.py", 'else "version"', 'else ""'),
    "a peer does not rejoin a restarted process 0": (
        "_rollcall/peer.py",
        "            if self._deadline.expired():",
        "            if self._deadline.expired() or self.welcome:",
    ),
    "a thread is left behind": (
        "_rollcall/server.py",
        "        except Exception:",
        "            threading.Thread(target=time.sleep, args=[9], daemon=True).start()\n"
        "        except Exception:",
    ),
    "a socket is left behind": (
        "_rollcall/channel.py",
        "self._socket.close()",
        "self._socket.detach()",
    ),
}


def is_noticed(file, old, new):
    with tempfile.TemporaryDirectory() as folder:
        target = shutil.copytree(ROOT / "src/tpucluster", Path(folder, "tpucluster")) / file
        assert target.read_text().count(old) == 1, f"{file} no longer has {old!r}"
        target.write_text(target.read_text().replace(old, new))
        run = subprocess.run(
            [sys.executable, "-m", "evidence.chaos", "--runs=300", "--fail-fast"],
            env={**os.environ, "PYTHONPATH": folder + os.pathsep + os.environ["PYTHONPATH"]},
            cwd=ROOT,
            capture_output=True,
            text=True,
            timeout=900,
        )
    return next((line for line in run.stdout.splitlines() if line.startswith("FAILED")), None)


def main():
    missed = 0
    for name, change in MUTANTS.items():
        failure = is_noticed(*change)
        missed += failure is None
        print(f"{name}: {(failure or 'NOT NOTICED')[:130]}", flush=True)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
