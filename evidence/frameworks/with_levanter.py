"""Levanter's trainer and loader. With the argument "loader", the last host's loader blocks."""

import sys
import threading
import time

import haliax as hax
import jax
import levanter.trainer
import numpy as np
import optax
from levanter.checkpoint import CheckpointerConfig
from levanter.data.dataset import ListAsyncDataset
from levanter.tracker import NoopConfig

In, Out, STEPS = hax.Axis("in", 16), hax.Axis("out", 4), 200


class Shards(ListAsyncDataset):
    async def get_batch(self, indices):
        if sys.argv[1] == "loader" and max(indices) > 800 and jax.process_index() == 1:
            threading.Event().wait()  # The blocked line.
        return await super().get_batch(indices)


def loss_of(model, batch, *, key=None):
    return hax.mean(model(batch) ** 2).scalar()


config = levanter.trainer.TrainerConfig(
    id="run",
    tracker=NoopConfig(),
    train_batch_size=8,
    num_train_steps=STEPS,
    require_accelerator=False,
    checkpointer=CheckpointerConfig(base_path=f"{sys.argv[2]}/checkpoints"),
    log_dir=levanter.trainer.Path(sys.argv[2]),
)
levanter.trainer.initialize(config)
with levanter.trainer.Trainer(config, optax.adam(1e-3), loss_of) as trainer:
    trainer.add_hook(lambda _: time.sleep(0.08), every=1)
    key = jax.random.PRNGKey(0)
    state = trainer.initial_state(key, model_init=lambda: hax.nn.Linear.init(In, Out, key=key))
    data = Shards([hax.named(np.ones(In.size, "float32"), In)] * 8 * STEPS)
    trainer.train(state, trainer.data_loader(data))
print("trained")
