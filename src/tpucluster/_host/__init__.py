"""Read-only facts from /sys, /dev and /proc."""
