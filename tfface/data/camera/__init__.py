"""A camera's faults: imitated on clean faces, in amounts that are learned from its footage."""
