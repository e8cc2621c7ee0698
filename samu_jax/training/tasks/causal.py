"""What the tasks share whose model takes a carry, and has an output at every position."""

from typing import Any

import jax
import numpy as np
from jax import Array

from samu_jax.analysis import Profile, profile_model
from samu_jax.errors import UserError
from samu_jax.models import Hawk
from samu_jax.ops.sharding import split_batch
from samu_jax.training.settings import HAWK
from samu_jax.training.supervised import Supervised


class Causal(Supervised):
    def hawk(self, vocabulary: int | None, outputs: int) -> Hawk:
        shape = {key.removeprefix("model."): self.config[key] for key in HAWK}
        return Hawk(self.spec, vocabulary, outputs, self.config.model.width, **shape)

    def outputs(self, params: Any, inputs: Any, dropout_key: Array | None = None) -> Any:
        """From a fresh carry."""
        inputs, carry = split_batch((inputs, self.model.initialize_carry(inputs.shape[0])))
        options = {} if dropout_key is None else {"train": True, "rngs": {"dropout": dropout_key}}
        return self.model.apply({"params": params}, carry, inputs, **options)[1]

    def profiles(self, params: Any, *inputs: Any) -> dict[str, Profile]:
        model = self.model.clone(remat=False) if isinstance(self.model, Hawk) else self.model
        return profile_model(
            model, {"params": params}, model.initialize_carry(len(inputs[0])), *inputs
        )

    def predict(self, params: Any, x: Any) -> Any:
        """The outputs at every position of [batch, time] tokens, or of real inputs."""
        if (size := self.model.vocabulary) and not isinstance(x, jax.core.Tracer):
            x = np.asarray(x)
            if x.dtype.kind not in "iu" or x.ndim != 2 or not 0 <= x.min() <= x.max() < size:
                raise UserError(f"x must be [batch, time] whole numbers from 0 to {size - 1}")
        return super().predict(params, x)
