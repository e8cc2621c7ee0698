"""Checks a back end against the reference and times it, in other processes.

`first_use` does so for `auto`'s default kernel, and `samu_jax.calibration` for every candidate.
"""
