import pytest
from children import python

COUNT = """
import subprocess, sys
from tpucluster._watch.process.usage import UsageReader

family = UsageReader()
before = family.read().child_seconds
burn = "import time\\nwhile time.process_time() < 0.3: pass\\nprint(flush=True)\\ninput()"
parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {burn!r}], timeout=60)"
with subprocess.Popen([sys.executable, "-c", parent], stdin=-1, stdout=-1) as child:
    child.stdout.readline()
    print(before, family.read().child_seconds, family.read().child_seconds)
    child.communicate(b"\\n", timeout=60)
print(family.read().child_seconds, child.returncode)
"""


@pytest.mark.spawns
def test_a_grandchild_counts_while_it_lives_and_afterwards():
    before, *later, status = map(float, python("-c", COUNT).stdout.split())
    assert (before, status, len(later)) == (0, 0, 3)
    assert all(0.25 < seconds < 5 for seconds in later), later
