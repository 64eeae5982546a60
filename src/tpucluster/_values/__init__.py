"""Small values that every layer uses: addresses, deadlines, text and versions."""
