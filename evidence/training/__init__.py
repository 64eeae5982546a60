"""A real training script with Flax and Orbax, healthy and with the commonest causes of a hang."""
