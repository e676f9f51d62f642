"""Errors, argument checks and progress bars, used by every layer."""
