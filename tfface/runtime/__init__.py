"""What a deployed program imports. Nothing here needs TensorFlow to load."""
