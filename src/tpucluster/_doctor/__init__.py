"""Read-only checks that return findings. Nothing here imports JAX or libtpu."""
