"""Data sets that ship with the package; README.md credits them."""
