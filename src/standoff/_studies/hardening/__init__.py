"""`harden`: a model that is proven safe on more rows."""
