"""Memorisation, and the defenses against it."""
