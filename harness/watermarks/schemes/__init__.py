"""The ways to write a mark."""
