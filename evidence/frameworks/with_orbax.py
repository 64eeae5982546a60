"""Its arguments are the fault and the checkpoint folder."""

import queue
import sys
import threading
import time

import flax.linen as nn
import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
from flax.training.train_state import TrainState

STEPS = 300


def prefetch(batches, fault):
    rng = np.random.default_rng(jax.process_index())
    for step in range(STEPS):
        if fault == "loader" and step == 20 and jax.process_index() == 2:
            raise OSError("bad shard 3")
        time.sleep(0.05)
        batches.put(rng.normal(size=(8, 16)).astype("float32"))


@jax.jit
def train_step(state, batch):
    def loss_of(params):
        return ((state.apply_fn(params, batch) - batch) ** 2).mean()

    loss, grads = jax.value_and_grad(loss_of)(state.params)
    return state.apply_gradients(grads=grads), loss


def main(fault, folder):
    jax.distributed.initialize()
    mesh = jax.sharding.Mesh(jax.devices(), "data")
    whole, split = (jax.NamedSharding(mesh, jax.P(*axes)) for axes in ((), ("data",)))
    model = nn.Sequential([nn.Dense(64), nn.relu, nn.Dense(16)])

    def create():
        params = model.init(jax.random.key(0), np.zeros((1, 16), "float32"))
        return TrainState.create(apply_fn=model.apply, params=params, tx=optax.adam(1e-3))

    state, batches = jax.jit(create, out_shardings=whole)(), queue.Queue(4)
    threading.Thread(target=prefetch, args=(batches, fault), name="prefetch", daemon=True).start()
    checkpointer = ocp.StandardCheckpointer()
    if fault == "unshared":
        folder = f"{folder}/{jax.process_index()}"
    for step in range(STEPS):
        batch = jax.make_array_from_process_local_data(split, batches.get())
        state, loss = train_step(state, batch)
        loss = float(loss)
        if step % 100 == 50 and (fault != "only-0-saves" or jax.process_index() == 0):
            checkpointer.save(f"{folder}/step-{step}", state.params)
            checkpointer.wait_until_finished()
    print("trained to", loss)


main(*sys.argv[1:3])
