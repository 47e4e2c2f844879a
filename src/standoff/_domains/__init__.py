"""The kinds of input: tables, images and texts, each with its distance and its constraints."""
