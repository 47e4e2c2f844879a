"""Reading a user's own transformer by running it. Start at trace.py."""

from standoff._preprocess.tracing import operations  # noqa: F401  (it fills the stand-ins' tables)
