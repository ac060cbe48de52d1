"""What outlives the daemon, in SQLite."""
