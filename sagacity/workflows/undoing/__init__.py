"""Running the compensations of a failed operation, of a failed gather, or of a whole run."""
