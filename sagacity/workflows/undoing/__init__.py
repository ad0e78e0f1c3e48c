"""Undoing the work of a failed step, of a failed gather, or of a whole run."""
