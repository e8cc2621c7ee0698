"""The same as the installed command `samu-compare`; see `--help`."""

from samu_jax.comparison.cli import main

if __name__ == "__main__":
    main()
