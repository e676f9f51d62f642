"""Averages over one fresh sample."""
