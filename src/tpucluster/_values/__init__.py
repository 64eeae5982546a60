"""Small things that every layer uses: addresses, deadlines, text, threads and the log."""
