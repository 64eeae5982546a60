"""One pod's two outcomes."""

from typing import NamedTuple


class Trial(NamedTuple):
    description: object
    jax_succeeded: bool
    stock: object
    ours: object
    differences: list  # Rows of the table of differences, each set with the result that it gives.

    def judge(self, documented):
        if not self.jax_succeeded:
            return "JAX alone fails"
        if self.stock == self.ours:
            return "the same"
        for rows, expected in self.differences:
            if self.ours == expected and documented.issuperset(rows):
                return f"documented: {'; '.join(rows)}"
        return "FAILED"
