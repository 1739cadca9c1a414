"""The export stage: a trained run in, a checked file out."""
