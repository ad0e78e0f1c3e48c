"""Projectors: read models that are built from events, and the ways to wait for them."""
