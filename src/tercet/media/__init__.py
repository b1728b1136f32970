"""Video files, streams and frame folders as timed frames."""
