"""The handle through which a caller reads, awaits and controls a run."""
