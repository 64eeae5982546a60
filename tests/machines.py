"""A made-up /sys, /dev and lock path, for this process or a child."""

import contextlib
import json
import os
from pathlib import Path

from children import PROGRAMS, background, python

from tpucluster._host import paths


class Machine:
    def __init__(self, root):
        self.root = Path(root)
        self.lock = self.root / "libtpu_lockfile"
        self.packages = self.root / "packages"
        self.packages.mkdir(parents=True, exist_ok=True)

    def enter(self, assign=setattr):
        assign(paths, "SYS", self.root / "sys")
        assign(paths, "DEV", self.root / "dev")
        assign(paths, "LIBTPU_LOCK", self.lock)

    def write(self, path, text=""):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)

    def add_pci(self, device, slot):
        self.write(f"sys/bus/pci/devices/0000:00:{slot}/vendor", "0x1ae0\n")
        self.write(f"sys/bus/pci/devices/0000:00:{slot}/device", f"{device}\n")

    def add_chips(self, device="0x005e", nodes="accel{}"):
        for number in range(4):
            self.add_pci(device, f"0{number}.0")
            if nodes:
                self.write(f"dev/{nodes.format(number)}")

    def add_package(self, name, version, *requires):
        fields = [
            f"Name: {name}",
            f"Version: {version}",
            *(f"Requires-Dist: {r}" for r in requires),
        ]
        self.write(f"packages/{name.replace('-', '_')}-0.dist-info/METADATA", "\n".join(fields))

    def add_jax(self, jax="0.6.2", jaxlib="0.6.2", libtpu="0.0.17.1"):
        pins = (f"jaxlib<={jax},>={jax}", 'jaxlib==0.1; extra == "ci"')
        self.add_package("jax", jax, *pins, 'libtpu==0.0.17.*; extra == "tpu"')
        self.add_package("jaxlib", jaxlib)
        if libtpu:
            self.add_package("libtpu", libtpu)

    @contextlib.contextmanager
    def holder(self, *also):
        with background(PROGRAMS / "hold_lock.py", "--token=secret", self.lock, *also) as process:
            assert process.stdout.readline() == "holding\n"
            yield process

    def doctor_call(self, *options, env=None):
        env = dict(env or os.environ)
        env["PYTHONPATH"] += f"{os.pathsep}{self.packages}"
        return [PROGRAMS / "on_a_machine.py", self.root, "doctor", *options], env

    def command(self, *words):
        return python(PROGRAMS / "on_a_machine.py", self.root, *words)

    def doctor(self, *options):
        arguments, env = self.doctor_call(*options)
        result = python(*arguments, env=env)
        assert "Traceback" not in result.stderr
        return result


def checks_in(output):
    return {check.pop("id"): check for check in json.loads(output)["checks"]}
