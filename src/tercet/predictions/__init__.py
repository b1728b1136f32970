"""Score tables, their files and their segments."""
