"""Workflows: steps that run as jobs, and are undone in reverse when one fails."""
