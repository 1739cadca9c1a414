"""The bundle for apps: .tflite files that take whole camera frames."""
