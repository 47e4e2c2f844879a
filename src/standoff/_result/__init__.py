"""What `measure` returns, and its words."""
