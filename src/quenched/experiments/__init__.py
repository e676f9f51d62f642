"""Experiment files and the bundled examples."""
