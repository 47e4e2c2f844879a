"""The replay of a certificate on an expression graph."""
