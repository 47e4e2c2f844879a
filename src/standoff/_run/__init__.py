"""The public calls: they pick a family, batch the rows, and confirm every witness."""
