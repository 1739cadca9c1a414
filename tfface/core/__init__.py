"""Errors, files, images, threads, options and stored formats. It imports nothing else of tfface."""

__version__ = "0.5.0"
