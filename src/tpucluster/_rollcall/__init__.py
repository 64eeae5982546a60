"""The hosts meet in Python, on the coordinator's port, before JAX's uninterruptible connect."""
