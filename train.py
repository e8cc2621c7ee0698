"""The same as the installed command `samu-train`; see `--help`."""

from samu_jax.training.cli import train_main

if __name__ == "__main__":
    train_main()
