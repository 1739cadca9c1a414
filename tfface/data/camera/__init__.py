"""Learns the amounts of a camera's faults from its footage."""
