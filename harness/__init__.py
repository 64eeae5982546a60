"""What the tests and the evidence share: the guard, a stand-in for JAX, and jobs of real processes.

Both import from here, and nothing here imports from them.
"""

from pathlib import Path

GUARD = Path(__file__).parent / "guard"
LIGHT_JAX = Path(__file__).parent / "light_jax"
