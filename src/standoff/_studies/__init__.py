"""Studies built on `measure`."""
