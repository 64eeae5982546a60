"""The chaos run of pods under supervisors, which are killed, frozen or preempted at any moment."""
