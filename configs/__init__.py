"""The shipped configs, installed as `samu_configs`."""
