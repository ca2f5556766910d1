"""A local SQLite copy of what the topics say about jobs, without page bodies or passwords."""
