"""Worked examples, written with the public names alone."""
