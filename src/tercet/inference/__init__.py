"""Running a model on files and streams, and exporting it."""
