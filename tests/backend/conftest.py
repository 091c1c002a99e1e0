"""GPUs for the tests: real ones under `ci/gpu`, and otherwise Triton's interpreter on a CPU."""

import collections
import contextlib
import dataclasses
import functools
import importlib
import operator
import os
import types

import jax
import numpy as np
import pytest
from jax.interpreters import mlir

from regx._backend import backend_of
from regx._backend.gpu import Card
from regx._backend.gpu.launch import Launch
from regx._backend.on_jax import backend as on_jax
from regx._backend.on_jax import gpu as jax_gpu
from tests import libraries
from tests.backend import stand_in

if not libraries.ON_GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this when it is imported.


@pytest.fixture
def cupy():
    """The stand-in for CuPy, without Triton. Its arrays are on card 1, and card 0 is current."""
    with stand_in.installed() as xp:
        backend = backend_of(xp.asarray(0.0))
        backend.card_at.cache_clear()
        for index in (0, 1):
            backend.card_at(index).obstacle = "Triton is not installed"
        yield libraries.Library("cupy", xp, stand_in.Device(1))


@pytest.fixture
def nothing_is_tiny(monkeypatch):
    """Small problems stay on their device, and are guarded by a checksum, as large ones are."""
    monkeypatch.setattr("regx._inputs.placement.MOST_FETCHED", 0)
    monkeypatch.setattr("regx._sources.memory.MOST_COPIED", 0)


def hasten(interpreter, patch):
    """Spare the interpreter bookkeeping that takes over half of its time, and changes no value."""
    builder, tl, dtypes, blocks, tensors = (
        interpreter.interpreter_builder,
        interpreter.tl,
        {},
        {},
        {},
    )
    # It would test each integer operation for overflow, and then drop the result unless debugging.
    patch.setattr(builder, "options", dataclasses.replace(builder.options, sanitize_overflow=False))

    # These three would work out the same attributes of a type for each operation.
    def numpy_dtype(kind, original=interpreter._get_np_dtype):
        if kind.name not in dtypes:
            dtypes[kind.name] = original(kind)
        return dtypes[kind.name]

    def block(self, element, shape, original=tl.block_type.__init__):
        if (key := (element.name, *map(operator.index, shape))) not in blocks:
            original(self, element, shape)
            blocks[key] = vars(self).copy()
        vars(self).update(blocks[key])

    def tensor(self, handle, kind, original=tl.tensor.__init__):
        if kind.name not in tensors:
            original(self, None, kind)
            tensors[kind.name] = vars(self).copy()
        vars(self).update(tensors[kind.name], handle=handle)

    patch.setattr(interpreter, "_get_np_dtype", numpy_dtype)
    patch.setattr(tl.block_type, "__init__", block)
    patch.setattr(tl.tensor, "__init__", tensor)


def interpret(patch):
    """Run the kernels in Triton's interpreter, on the addresses that a card would be given."""
    need = importlib.import_module if libraries.NO_SKIPS else pytest.importorskip
    interpreter, patched = need("triton.runtime.interpreter"), set()
    # It would copy PyTorch's tensors to the host and back.
    patch.setattr(interpreter.GridExecutor, "_init_args_hst", lambda _, *both: both)
    patch.setattr(interpreter.GridExecutor, "_restore_args_dev", lambda *_: None)
    hasten(interpreter, patch)

    def patch_once(function, original=interpreter._patch_lang):
        """It would patch the whole language at each inner call, which takes most of its time."""
        if function.__module__ not in patched:
            patched.add(function.__module__)
            scope = original(function)
            # Triton 3.6 reads a loop's bound with `int(array)`, which NumPy no longer allows.
            interpreter.tl.tensor.__index__ = lambda self: self.handle.data.item()
            return scope

    def run(kernel, grid, *args, stream):
        if stream:
            assert stream == stand_in.cupy.cuda.get_current_stream().ptr
            stand_in.counts["launch"] += 1
        patched.clear()
        with np.errstate(all="ignore"):
            kernel[grid](*args)

    def compiled(kernel, args, warps):
        return type(
            "Compiled", (), {"__getitem__": lambda _, g: functools.partial(run, kernel, g)}
        )()

    patch.setattr(interpreter, "_patch_lang", patch_once)
    patch.setattr("regx._backend.gpu.kernels.compiled", compiled)


def pretend_torch(patch):
    library = libraries.load("torch")
    backend, card = (
        type(backend_of(library.asarray(0.0))),
        Card(None, "pretended", (9, 0), 1, 2**34),
    )
    patch.setattr(backend, "card", lambda self, array: card)
    patch.setattr(backend, "on_host", lambda self, array: False)
    patch.setattr("torch.cuda.device", lambda device: contextlib.nullcontext())
    patch.setattr("torch.cuda.current_stream", lambda: types.SimpleNamespace(cuda_stream=0))
    return library


def pretend_jax(patch):
    def as_if_on_a_card(buffer):
        interface = {"data": (np.asarray(buffer).ctypes.data, False)}
        return types.SimpleNamespace(__cuda_array_interface__=interface)

    def run(launch, context, *buffers, original=jax_gpu._run):
        original(launch, types.SimpleNamespace(stream=0), *jax.tree.map(as_if_on_a_card, buffers))

    card = Card(jax.devices()[0], "pretended", (9, 0), 1, 2**34)
    patch.setattr(jax_gpu, "card_of", lambda device: card)
    patch.setattr(jax_gpu, "_run", run)
    patch.setattr(on_jax.JaxBackend, "on_host", lambda self, array: False)
    mlir.register_lowering(jax_gpu.either_p, jax_gpu.lower_fused, platform="cpu")
    return libraries.load("jax")


Gpu = collections.namedtuple("Gpu", "library card launches")
_checked = collections.defaultdict(set)
_trace_owner = jax.make_user_context()
"""Part of the key of all JAX's caches, so that no other test finds a trace that holds a kernel."""


@pytest.fixture
def gpu(request, monkeypatch, caplog):
    """The library `request.param` on a card with the kernels, and a list of their real launches."""
    name = request.param
    if libraries.ON_GPU:
        library = libraries.load(name)
    else:
        interpret(monkeypatch)
        pretend = {"torch": pretend_torch, "jax": pretend_jax}.get(name)
        library = pretend(monkeypatch) if pretend else request.getfixturevalue("cupy")
    example = library.asarray(0.0)
    card, launches = backend_of(example).card(example), []
    if libraries.ON_GPU and card.capability not in ((8, 0), (9, 0)):
        pytest.skip(card.obstacle)
    if name == "jax" and jax.device_count() > 1:
        pytest.skip("With several cards, traced code does not use the kernels")
    monkeypatch.setattr(card, "obstacle", None)
    # The interpreter runs the same code for every library, so it tries each form only once.
    monkeypatch.setattr(card, "checked", _checked[name if libraries.ON_GPU else "interpreter"])

    def launch(self, *args, original=Launch.__call__):
        original(self, *args)
        launches.extend([self] * (self != self.small()))

    monkeypatch.setattr(Launch, "__call__", launch)
    monkeypatch.setattr("regx._backend.gpu.backend.LEAST_FUSED", 1)
    monkeypatch.setattr(jax_gpu, "LEAST_TRACED", 1)
    with _trace_owner(request.node.nodeid):
        yield Gpu(library, card, launches)
    # An error in a fused pass is only logged, and the portable pass would hide it.
    assert not [
        record.getMessage() for record in caplog.get_records("call") if record.name == "regx"
    ]
