"""Folders of aligned crops that follow folders of photos."""
