"""Training batches, as pure functions of (seed, step, part)."""
