import numpy as np
import pytest

from samu_jax import data


@pytest.fixture
def read(tmp_path):
    def read(content, name="a.csv", expected=None, **layout):
        if isinstance(content, dict):
            np.savez(tmp_path / (name := "a.npz"), **content)
        else:
            (tmp_path / name).write_bytes(
                content if isinstance(content, bytes) else content.encode()
            )
        return data.read_series(str(tmp_path / name), data.Layout(**layout), expected)

    return read
