"""The ways to read a mark, each with an exact p-value."""
