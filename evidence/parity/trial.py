"""One pod's two outcomes."""

from typing import NamedTuple


class Trial(NamedTuple):
    description: object
    jax_succeeded: bool
    stock: object
    ours: object
    rows: list  # The rows of the table of differences that this pod falls under.
