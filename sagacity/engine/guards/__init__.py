"""Protection from rare faults: poison messages, clock jumps, and old code in a rolling deploy."""
