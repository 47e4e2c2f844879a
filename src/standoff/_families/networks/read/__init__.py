"""From the networks of each library to one graph."""
