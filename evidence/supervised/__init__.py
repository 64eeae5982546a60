"""The chaos run of pods under supervisors, whose processes are killed at any moment."""
