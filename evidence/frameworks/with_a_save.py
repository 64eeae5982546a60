"""Runs the manual's example of waiting for a save. Its argument is the checkpoint folder."""

import os
import re
import sys
from pathlib import Path

import jax
import orbax.checkpoint as ocp


def train(manager):
    mesh = jax.sharding.Mesh(jax.devices(), "data")
    split = jax.NamedSharding(mesh, jax.P("data"))
    weights = jax.jit(
        lambda: jax.random.normal(jax.random.key(0), [1 << 25]), out_shardings=split
    )()
    manager.save(1, args=ocp.args.StandardSave({"weights": weights}))
    assert manager.is_saving_in_progress()
    if jax.process_index() == 1:
        raise ValueError("bad shard 3")


manual = (Path(__file__).parents[2] / "docs/watch.md").read_text()
(example,) = re.findall(r"```python\n(import orbax.*?)```", manual, re.DOTALL)
folder = f"{sys.argv[1]}/checkpoints"
jax.distributed.initialize()
exec(example)
print("saved:", os.listdir(folder), flush=True)
