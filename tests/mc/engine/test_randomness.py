"""A key is used once, and all random numbers come from it. Nothing here needs compiling."""

import gc
import random
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.random import clone, fold_in, split
from scipy import stats

from regx import mc
from regx.mc.engine import randomness
from tests.mc.trials import traced


def while_loop(step, key):
    return lax.while_loop(lambda state: state[1] < 3, lambda state: step(state[0]), (key, 0.0))[1]


def splitting(key, _=None):
    key, own = split(key)
    return key, mc.uniform(own)


def splitting_in_vain(key, _=None):
    return key, mc.uniform(split(key)[1])


REUSED = {
    "two samplers": lambda k: mc.uniform(k) + mc.normal(k),
    "one sampler twice": lambda k: mc.normal(k) + mc.normal(k),
    "regx and jax": lambda k: mc.student_t(k, (), 3) + jax.random.normal(k),
    "jax twice": lambda k: jax.random.bernoulli(k) + jax.random.gamma(k, 2.0),
    "mixtures and series": lambda k: mc.contaminated_normal(k, ()) + mc.ar1(k, 3, 0.5),
    "one part of a split": lambda k: mc.normal((keys := split(k, 3))[2]) + mc.normal(keys[-1]),
    "two splits": lambda k: mc.normal(split(k)[0]) + mc.normal(split(k, 3)[0]),
    "a split and a fold": lambda k: mc.normal(split(k)[1]) + mc.normal(fold_in(k, 1)),
    "a batch and one of it": lambda k: jax.vmap(mc.normal)(split(k, 3)) + mc.normal(split(k)[1]),
    "a jitted helper": lambda k: jax.jit(lambda k: mc.normal(k))(k) + mc.uniform(k),
    "raw words": lambda k: mc.normal(jax.random.key_data(k)) + mc.uniform(k),
    "a branch and after it": lambda k: lax.cond(True, mc.normal, mc.uniform, k) + mc.normal(k),
    "every step of a loop": lambda k: lax.fori_loop(0, 3, lambda i, x: x + mc.normal(k), 0.0),
    "a key carried unchanged": lambda k: lax.scan(splitting_in_vain, k, length=3)[1],
    "the same in a while loop": partial(while_loop, splitting_in_vain),
    "a chosen key": lambda k: mc.normal(c := split(k)[jnp.argmax(jnp.ones(2))]) + mc.uniform(c),
}

DISTINCT = {
    "a split": lambda k: sum(map(mc.normal, split(k, 3))),
    "a key and its parts": lambda k: mc.normal(k) + sum(map(mc.normal, split(k))),
    "folds": lambda k: sum(mc.normal(fold_in(fold_in(k, i), j)) for i in (0, 1) for j in (0, 1)),
    "a table of keys": lambda k: sum(map(mc.normal, split(k, (2, 2)).T.ravel())),
    "nested batches": lambda k: jax.vmap(lambda k: sum(map(mc.normal, split(k))))(split(k, 3)),
    "branches": lambda k: lax.cond(True, mc.normal, mc.uniform, k),
    "a loop that folds": lambda k: lax.fori_loop(0, 3, lambda i, x: mc.normal(fold_in(k, i)), 0.0),
    "a loop that splits": lambda k: lax.scan(splitting, k, length=3)[1],
    "a while loop that splits": partial(while_loop, splitting),
    "a loop over keys": lambda k: lax.map(mc.normal, split(k, 5), batch_size=2),
    "a clone": lambda k: mc.normal(k) + mc.uniform(clone(k)),
    "a fixed key": lambda k: mc.normal(fixed := jax.random.key(0)) + mc.normal(fixed),
    "poisson": lambda k: jax.random.poisson(k, 3.0),
    "binomial": lambda k: jax.random.binomial(k, 9, 0.3),
    "choice": lambda k: jax.random.choice(k, 9, (3,), replace=False),
}


@pytest.mark.parametrize("name", REUSED)
def test_a_key_that_is_used_twice_is_refused(name):
    with pytest.raises(ValueError, match=r"one key is used for two draws.*jax.random.split"):
        mc.simulate(REUSED[name])


@pytest.mark.parametrize("name", DISTINCT)
def test_distinct_keys_are_accepted(name):
    assert traced(DISTINCT[name]).code.outputs.size > 0


def test_the_refusal_names_the_samplers_and_covers_verify():
    with pytest.raises(ValueError, match=r"\(mc.uniform, then mc.normal\)"):
        mc.verify(errors=lambda key, X: mc.uniform(key, len(X)) * mc.normal(key, len(X)))


@pytest.mark.parametrize(
    "source",
    [
        lambda: partial(np.random.normal, size=2),
        lambda: np.random.rand,
        lambda: random.random,
        lambda: np.random.default_rng(0).normal,
        lambda: np.random.RandomState(0).normal,
        lambda: random.Random(0).random,
        lambda: stats.norm.rvs,
        lambda: partial(lambda parent: parent.spawn(1)[0].random(), np.random.default_rng(0)),
        lambda: lambda: np.random.default_rng().normal(),
        lambda: lambda: np.random.RandomState().rand(),
        lambda: lambda: random.Random().random(),
        lambda: random.SystemRandom().random,
    ],
)
def test_other_random_numbers_are_refused_even_if_two_traces_agree(source, monkeypatch):
    monkeypatch.setattr(randomness, "_PAUSE_SECONDS", 0)
    before, draw = (random.Random.seed, random._urandom), source()
    with pytest.raises(TypeError, match="Draw from the key"):
        mc.simulate(lambda key: {"hit": np.all(draw() > 99)})
    assert (random.Random.seed, random._urandom) == before


def test_a_spare_normal_is_noticed():
    for source in np.random, np.random.RandomState(1):
        source.seed(1)
        source.normal()
        assert randomness.GeneratorWatch(source.normal)._advanced_by(source.normal)[1]


def test_a_design_from_a_fixed_seed_is_accepted():
    call = traced(lambda key: mc.normal(key) * np.random.default_rng(3).random(2))
    np.testing.assert_array_equal(call.inputs, [np.random.default_rng(3).random(2)])


def test_an_unchanged_trial_needs_no_search_and_a_changed_one_is_checked_in_full(monkeypatch):
    searches, search = [], randomness._all_generators
    monkeypatch.setattr(randomness, "_all_generators", lambda: searches.append(1) or search())
    design = [partial(np.ones, 2)]

    def trial(key):
        return mc.uniform(key) * design[0]()

    assert traced(trial).code == traced(trial).code
    assert len(searches) == 1
    design[0] = partial(np.random.default_rng(0).random, 2)
    for _ in range(2):
        with pytest.raises(TypeError, match="Draw from the key"):
            traced(trial)


def test_neither_a_trial_nor_an_old_generator_is_kept_alive():
    data, generator = np.zeros(2), random.Random(0)

    def trial(key):
        return mc.uniform(key) * data

    references = weakref.ref(generator), weakref.ref(trial)
    traced(trial)
    del generator
    data += 1
    traced(trial)
    del trial
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_a_trial_without_a_hash_and_a_generator_without_a_state():
    class Trial(list):
        def __call__(self, key):
            return mc.uniform(key) * self[0]()

    class Stateless(random.Random):
        def getstate(self):
            raise NotImplementedError

    assert traced(Trial([lambda: 1.0, Stateless()])).code.outputs.size == 1
    with pytest.raises(TypeError, match="Draw from the key"):
        traced(Trial([random.Random(0).random]))


def test_the_draws_of_another_thread_are_not_blamed_on_the_trial():
    generator, drawn, done = np.random.default_rng(0), threading.Event(), threading.Event()

    def keep_drawing():
        while not done.wait(0.001):
            generator.random(), np.random.default_rng(), random.Random()
            drawn.set()

    def trial(key):
        for _ in range(2):
            drawn.clear()
            drawn.wait()
        return mc.uniform(key)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(keep_drawing)
        try:
            assert traced(trial).code.outputs.size == 1
            with pytest.raises(TypeError, match="Draw from the key"):
                traced(lambda key: trial(key) * generator.random())
        finally:
            done.set()


def test_traces_on_two_threads_may_overlap_and_leave_nothing_changed():
    before = random.Random.seed, random._urandom
    both = threading.Barrier(2, timeout=20)

    def good(key):
        both.wait()
        return mc.uniform(key)

    def bad(key):
        if not first.done():
            both.wait()
            first.result()  # The trace that ends first must not switch off this one's check.
        return np.random.default_rng().random() > 99

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(traced, good)
        with pytest.raises(TypeError, match="Draw from the key"):
            traced(bad)
    assert (random.Random.seed, random._urandom) == before


def test_the_search_does_not_break_a_tuple_that_another_thread_is_building():
    done = threading.Event()
    ballast = [[None] for _ in range(300_000)]  # The search then outlasts a thread's turn.

    def keep_building():
        while not done.is_set():
            tuple(None for _ in range(1000))

    with ThreadPoolExecutor(1) as pool:
        building = pool.submit(keep_building)
        try:
            for _ in range(5):
                randomness._all_generators()
                done.wait(1e-4)
        finally:
            done.set()
    del ballast
    assert building.exception() is None
