"""A gallery's SQLite file, and what a process keeps of it in memory."""
