"""Seeded bring-ups of light pods: the real client, resolver and roll call, without JAX."""
