"""Faces to train on: folders, lists, RecordIO and multi-view sets."""
