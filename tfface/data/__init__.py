"""Readers of what users bring, and the batches made from it."""
