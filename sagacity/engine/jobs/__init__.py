"""Jobs: work that does I/O on a worker, outside the store's lock."""
