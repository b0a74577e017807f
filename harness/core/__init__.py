"""Protocols, registry, configuration, data loading and the cache."""
