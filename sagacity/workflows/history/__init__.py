"""What a run records and exchanges: its events, its signals, and the state that they make."""
