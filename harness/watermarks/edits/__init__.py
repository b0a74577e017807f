"""The changes that a mark should survive."""
