"""The contract between the engine and the components that it runs, and their shared parts."""
