"""Runs the command line, for `python -m sagacity`."""

from sagacity.cli import main

main()
