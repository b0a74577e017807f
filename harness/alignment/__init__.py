"""Resampling and its rewards."""
