"""The exact search: a radius search over branch and bound."""
