"""Whole jobs that run in one process: what the commands and the Python API call."""
