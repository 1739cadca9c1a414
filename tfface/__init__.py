"""Face embedders that learn from unlabeled faces, and run without TensorFlow."""

__version__ = "0.1.0"
