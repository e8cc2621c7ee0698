"""The same as the installed command `samu-eval`; see `--help`."""

from samu_jax.training.cli import eval_main

if __name__ == "__main__":
    eval_main()
