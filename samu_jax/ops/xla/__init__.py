"""The solvers behind the `xla` and `associative` back ends.

`rotation` and `decay` say what a token does to the state, `sequential` and `associative` in which
order the tokens are visited, and `linear` differentiates any pair of them.
"""
