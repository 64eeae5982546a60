"""The manual's recipes, on real launchers in namespaces of their own."""

import re

from evidence import ROOT


def recipe(words):
    """The shell block of docs/recipes.md that has those words."""
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.DOTALL)
    (block,) = [block for block in blocks if words in block]
    return block
