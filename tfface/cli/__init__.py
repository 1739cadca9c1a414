"""One thin entry point a command. Heavy imports wait until flags and paths are checked."""
