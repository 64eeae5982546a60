"""Everything that touches JAX: its private names, the patches, and the bring-up."""
