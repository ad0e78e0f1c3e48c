"""What a run's turn records and sends, whether the run is going forward or being undone."""
