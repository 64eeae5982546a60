"""Process 0's side of the watch. All but ``server`` is without I/O."""
