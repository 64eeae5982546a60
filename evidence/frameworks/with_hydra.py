"""A Hydra program that writes to a folder of its own on each host. The arguments are Hydra's."""

from pathlib import Path

import hydra
import jax
import optax
from omegaconf import OmegaConf


@hydra.main(config_path="conf", config_name="config", version_base="1.1")
def main(config):
    Path("config.yaml").write_text(OmegaConf.to_yaml(config))  # In Hydra's folder for this run.
    jax.distributed.initialize()
    optimizer = optax.sgd(config.rate)
    weights = jax.numpy.ones(config.model.width)
    updates, _ = optimizer.update(weights, optimizer.init(weights))
    print(optax.apply_updates(weights, updates))


main()
