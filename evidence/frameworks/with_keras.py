"""Keras on JAX. With the argument "loader", the last host's loader blocks."""

import os
import sys
import threading
import time

os.environ["KERAS_BACKEND"] = "jax"

import jax
import keras
import numpy as np


def batches():
    rng = np.random.default_rng(0)
    for step in range(300):
        if sys.argv[1] == "loader" and step == 20 and jax.process_index() == 1:
            threading.Event().wait()  # The blocked line.
        time.sleep(0.05)
        yield (rng.normal(size=(8, 16)).astype("float32"),) * 2


keras.distribution.initialize()
keras.distribution.set_distribution(keras.distribution.DataParallel(auto_shard_dataset=False))
model = keras.Sequential([keras.Input((16,)), keras.layers.Dense(16)])
model.compile(optimizer="adam", loss="mse")
model.fit(batches(), verbose=0, shuffle=False)
print("trained")
