"""`degrade`: added training rows that lower accuracy."""
