"""Process 0's side of the watch. All but ``loop`` is without I/O."""
