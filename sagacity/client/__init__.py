"""What callers hold: refs, event listings, dead letters, status and waits."""
