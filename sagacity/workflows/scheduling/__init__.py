"""When work may start: limits on steps, and cron schedules for runs."""
