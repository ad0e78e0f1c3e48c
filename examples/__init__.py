"""Programs that use Sagacity."""
