"""When a TPU backend's start counts as slow, and what every layer says of that."""

SECONDS = 30.0
GATHERING = 5.0  # Hosts that have yet to meet name the rest after this much more.
KIND = "slow-backend"
HEADLINE = "the TPU backend is still starting, and libtpu waits for every host."
ALL_ARE_THERE = "Every process has reached it, so the wait is inside libtpu."
