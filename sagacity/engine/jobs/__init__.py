"""Jobs, which handle messages on workers, and the worker slots that they share with attempts."""
