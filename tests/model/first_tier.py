"""Compiling as a simulation does, without the fallbacks that take most of XLA's time."""

from regx._backend.on_jax.assumptions import allow_assumptions


def call_first_tier(xp, function, *arrays):
    """`xp.call` for well-conditioned data. It fails if a fallback would have been needed."""
    if xp.name != "jit":
        return xp.call(function, *arrays)

    def assuming(*arrays):
        with allow_assumptions(True) as conditions:
            return function(*arrays), conditions

    result, conditions = xp.call(assuming, *arrays)
    assert all(xp.to_numpy(condition).all() for condition in conditions)
    return result
