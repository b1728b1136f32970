"""Reading video files, streams and frame folders as timed frames, and writing video."""
