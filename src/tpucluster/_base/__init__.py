"""What every layer uses: settings, the log, threads, addresses, deadlines and text."""
