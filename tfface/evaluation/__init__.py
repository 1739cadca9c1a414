"""Protocols, metrics and plots, on NumPy arrays."""
