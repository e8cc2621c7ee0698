"""What weight decay touches."""

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from jobs import changed

from samu_jax import training
from samu_jax.models import CELLS, CellSpec, Hawk
from samu_jax.training import optimizers

MATRICES = {"kernel", "w", "wx1", "wx2", "c_real", "c_imaginary", "gate_kernel", "candidate_kernel"}


def decayed(shapes, cell):
    """With no gradient, decay is all that moves a parameter."""
    params = jax.tree.map(lambda x: np.ones(x.shape, np.float32), shapes)
    settings = changed(training.text_config(), model__cell=cell)
    optimizer = optimizers.make_optimizer(settings, lambda _: 1.0)
    step = jax.jit(
        lambda p: optimizer.update(jax.tree.map(lambda x: 0 * x, p), optimizer.init(p), p)
    )
    return {path for path, x in flatten_dict(jax.device_get(step(params)[0])).items() if x.any()}


@pytest.mark.parametrize("cell", [name for name, entry in CELLS.items() if entry.recurrence])
def test_only_the_weight_matrices_of_our_cells_decay(cell):
    model = Hawk(CellSpec(cell, 4), vocabulary=3, outputs=3, width=4, layers=1)
    shapes = jax.eval_shape(model.initial_params, jax.random.key(0), np.zeros((1, 1), np.int32))
    assert decayed(shapes, cell) == {x for x in flatten_dict(shapes) if x[-1] in MATRICES}


def test_another_cells_matrices_decay_under_any_name():
    shapes = {"cell": {"w_in": np.ones((3, 4)), "b": np.ones((3, 4)), "w": np.ones(4)}}
    assert decayed(shapes, "gru") == {("cell", "w_in"), ("cell", "b")}
