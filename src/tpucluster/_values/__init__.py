"""Small things that every layer uses: addresses, deadlines and text."""
