"""Writes a whole solve as C source: the functions, their patterns, and what calls the solver."""
