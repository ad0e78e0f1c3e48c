"""The migrations of the example's own tables."""
