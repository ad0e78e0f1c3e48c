"""Each feature through each interface, on both stores, at one size and at ten times that size."""
