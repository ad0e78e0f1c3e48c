"""Workflows: runs that resume after a crash, and undo their steps in reverse if they fail."""
