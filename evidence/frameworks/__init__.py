"""Real training frameworks: left alone when healthy, and explained and ended when they hang."""
