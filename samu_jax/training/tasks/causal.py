"""What the tasks share whose model takes a carry, and has an output at every position."""

from typing import Any

import jax
import numpy as np
from jax import Array

from samu_jax.analysis import Profile, profile_model
from samu_jax.errors import UserError
from samu_jax.models import Hawk
from samu_jax.ops.sharding import split_batch
from samu_jax.training.settings import HAWK, OF_CELLS
from samu_jax.training.supervised import Supervised


class Causal(Supervised):
    def fresh_carry(self, batch: int) -> Any:
        return self.model.initialize_carry(batch)

    def outputs(  # type: ignore[override]
        self, params: Any, inputs: Any, dropout_key: Array | None = None, **options: Any
    ) -> Any:
        """From a fresh carry."""
        inputs, carry = split_batch((inputs, self.fresh_carry(inputs.shape[0])))
        options |= {} if dropout_key is None else {"train": True, "rngs": {"dropout": dropout_key}}
        return self.model.apply({"params": params}, carry, inputs, **options)[1]

    def profiles(self, params: Any, *inputs: Any) -> dict[str, Profile]:
        return profile_model(
            self.model, {"params": params}, self.fresh_carry(len(inputs[0])), *inputs
        )

    def predict(self, params: Any, x: Any) -> Any:
        """The outputs at every position of [batch, time] tokens, or of real inputs."""
        if (size := self.model.vocabulary) and not isinstance(x, jax.core.Tracer):
            x = np.asarray(x)
            if x.dtype.kind not in "iu" or x.ndim != 2 or not 0 <= x.min() <= x.max() < size:
                raise UserError(f"x must be [batch, time] whole numbers from 0 to {size - 1}")
        return super().predict(params, x)


class HawkTask(Causal):
    """Its model is a `Hawk`, which reads each training sequence in one call."""

    def hawk(self, vocabulary: int | None, outputs: int, **others: Any) -> Hawk:
        shape = {key.removeprefix("model."): self.config[key] for key in HAWK}
        shape["blocks"] = tuple(kind.strip() for kind in shape["blocks"].split(","))
        if len(shape["blocks"]) > shape["layers"]:
            raise UserError(
                f"config.model.blocks has more kinds than the {shape['layers']} model.layers"
            )
        try:
            return Hawk(self.spec, vocabulary, outputs, self.config.model.width, **shape, **others)
        except ValueError as error:
            raise UserError(f"config.model: {error}") from error

    @property
    def state_bytes(self) -> int:
        return self.model.bytes_carried(self.scan_shape[1])

    def fresh_carry(self, batch: int) -> Any:
        return self.model.initialize_carry(batch, 0)

    def profiles(self, params: Any, *inputs: Any) -> dict[str, Profile]:
        model, carry = self.model.clone(remat=False), self.fresh_carry(len(inputs[0]))
        return profile_model(model, {"params": params}, carry, *inputs, method="hidden")

    def unused_settings(self) -> dict[str, str]:
        of_kinds = {
            "attention": ["model.window", "model.heads"],
            "recurrent": ["model.cell", "model.state_size", *OF_CELLS],
        }
        absent = of_kinds.keys() - self.model.kinds
        return {key: f"no layer is {kind}" for kind in absent for key in of_kinds[kind]}
