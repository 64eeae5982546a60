"""Real loaders and pools lose a worker process, and the exception that follows must be retryable.

A bug in the worker must not be. Each case runs in a process of its own, which is given its names.
"""

import os
import signal
import subprocess
import sys
import time

from evidence import ROOT
from tpucluster._watch.exit.describe import describe

SECONDS = 120


def is_killed(item):
    os.kill(os.getpid(), signal.SIGKILL)


def crashes(item):
    os.kill(os.getpid(), signal.SIGSEGV)


def has_a_bug(item):
    raise ValueError("bad shard 3")


def with_futures(work):
    from concurrent.futures import ProcessPoolExecutor

    with ProcessPoolExecutor(2) as pool:
        list(pool.map(work, range(8)))


def with_joblib(work):
    from joblib import Parallel, delayed

    Parallel(n_jobs=2)(map(delayed(work), range(8)))


def with_torch(work):
    from torch.utils.data import DataLoader

    list(DataLoader(range(8), collate_fn=work, num_workers=1))


def with_torch_during_a_step(work):
    """Its handler of SIGCHLD raises wherever the script is."""
    from torch.utils.data import DataLoader

    batches = iter(DataLoader(range(8), collate_fn=work, num_workers=1))
    time.sleep(5)
    list(batches)


def with_grain(work):
    import grain

    batches = grain.MapDataset.range(8).map(work).to_iter_dataset()
    list(batches.mp_prefetch(grain.MultiprocessingOptions(num_workers=1)))


def with_grains_data_loader(work):
    import grain

    class Work(grain.transforms.Map):
        def map(self, item):
            return work(item)

    source = grain.sources.RangeDataSource(0, 8, 1)
    sampler = grain.samplers.SequentialSampler(8)
    list(grain.DataLoader(data_source=source, sampler=sampler, operations=[Work()], worker_count=1))


def with_datasets(work):
    from datasets import Dataset

    Dataset.from_dict({"item": range(8)}).map(work, num_proc=2)


def play(loader, work):
    try:
        globals()[loader](globals()[work])
    except Exception as error:
        print(describe(error).retryable, type(error).__name__, repr(str(error))[:150], flush=True)


def main():
    wrong = 0
    for loader in (name for name in globals() if name.startswith("with_")):
        for work in (is_killed, crashes, has_a_bug):
            command = ["timeout", str(SECONDS), sys.executable, "-m", __spec__.name]
            result = subprocess.run(
                [*command, loader, work.__name__], cwd=ROOT, capture_output=True, text=True
            )
            is_right = result.stdout.startswith(str(work is not has_a_bug))
            wrong += not is_right
            said = result.stdout.strip() or result.stderr[-500:]
            print("ok" if is_right else "FAILED", loader, work.__name__, said, flush=True)
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(play(*sys.argv[1:]) if sys.argv[1:] else main())
