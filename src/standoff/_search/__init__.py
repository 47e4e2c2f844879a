"""What every family's search shares: its task, its brackets, the radius search and certificates."""
