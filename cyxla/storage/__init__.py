"""The file format and the disk cache."""
