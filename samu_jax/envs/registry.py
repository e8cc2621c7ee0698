"""Environments by name."""

from collections.abc import Callable
from functools import partial

from samu_jax.envs.base import Environment
from samu_jax.envs.batch import Batch, PureBatch
from samu_jax.envs.cards import CardGame, RepeatFirst, RepeatPrevious
from samu_jax.envs.control import StatelessCartPole, StatelessPendulum
from samu_jax.errors import UserError
from samu_jax.outside import find_class, import_module

DIFFICULTIES = "easy", "medium", "hard"

# One for each difficulty, as in POPGym.
ENVIRONMENTS: dict[str, list[Callable[[], Environment]]] = {
    "repeat_previous": [partial(RepeatPrevious, *level) for level in [(1, 3), (2, 31), (3, 63)]],
    "repeat_first": [partial(RepeatFirst, decks) for decks in (1, 8, 16)],
    "stateless_cartpole": [partial(StatelessCartPole, limit) for limit in (200, 400, 600)],
    "noisy_stateless_cartpole": [partial(StatelessCartPole, 200, s) for s in (0.1, 0.2, 0.3)],
    "stateless_pendulum": [partial(StatelessPendulum, limit) for limit in (200, 150, 100)],
}


def make_batch(name: str, difficulty: str = "easy", time_limit: int | None = None) -> Batch:
    """Returns a `Batch` of the named environment, which its caller must close.

    Args:
        name: A built-in one; `gymnax:ID` or `gymnasium:ID`, with `module:` ahead of an ID that
            the module registers; or `module:Class` for a subclass of `Environment`.
        difficulty: For a built-in one.
        time_limit: In place of the environment's own.
    """
    level = _level(difficulty)
    if name in ENVIRONMENTS:
        return PureBatch(ENVIRONMENTS[name][level](), time_limit)

    library, module, identifier = split_name(name)
    if not (library or module) or module.startswith("."):
        raise UserError(
            f"the environment {name!r} is not one of {', '.join(ENVIRONMENTS)}, nor of the form "
            "gymnax:ID, gymnasium:ID or module:Class"
        )
    if level:
        raise UserError(f"only the built-in environments have a difficulty, and {name} is not one")
    if library:
        adapter = import_module(
            f"samu_jax.envs.{library}_adapter", f"install the extra [{library}]"
        )
        if module:
            import_module(module)
        if library == "gymnasium":
            return adapter.GymnasiumBatch(identifier, time_limit)
        return adapter.gymnax_batch(identifier, time_limit)
    found = find_class(name, Environment, "samu_jax.envs.Environment")
    try:
        environment = found()
    except TypeError as error:
        raise UserError(f"{name} must be complete, and need no arguments: {error}") from error
    return PureBatch(environment, time_limit)


def most_steps(name: str, difficulty: str) -> int | None:
    """The steps after which a built-in environment always ends, whatever its time limit is."""
    if name not in ENVIRONMENTS:
        return None
    environment = ENVIRONMENTS[name][_level(difficulty)]()
    return environment.time_limit if isinstance(environment, CardGame) else None


def _level(difficulty: str) -> int:
    if difficulty.lower() not in DIFFICULTIES:
        raise UserError(f"the difficulty {difficulty!r} is not one of {', '.join(DIFFICULTIES)}")
    return DIFFICULTIES.index(difficulty.lower())


def split_name(name: str) -> tuple[str, str, str]:
    """Returns the library, the module to import, and the ID or class. Any may be empty."""
    library, _, rest = name.partition(":")
    if library not in ("gymnax", "gymnasium"):
        library, rest = "", name
    module, _, identifier = rest.rpartition(":")
    return library, module, identifier
