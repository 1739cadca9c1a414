"""Training methods: their networks, their losses, and which weights each loss moves."""
