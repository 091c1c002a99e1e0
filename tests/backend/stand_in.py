"""A stand-in for the `cupy` module, on NumPy, with two pretended cards.

array-api-compat's own wrappers and regx's own backend run on it unchanged. It counts launches,
waits and copies from the host, and it has the habits of CuPy that matter:

- An operation runs on the current device, and refuses an array of another. (Where two cards can
  read each other, CuPy warns instead, and leaves the result on the current one.)
- A NumPy array is no operand, and nothing converts to one but `get`.
- A result is never a scalar. To read one, or to learn a shape from values, is a wait.
- A failed Cholesky factorisation raises nothing, and leaves finite numbers behind.
"""

import collections
import contextlib
import functools
import importlib
import operator
import sys
import types

import array_api_compat
import numpy as np
import pytest

counts = collections.Counter()
"""Of "launch", "wait" and "upload"."""

compiled = set()
"""What CuPy would compile: a kernel for each function, dtypes and layout."""

ABSENT = """block cumulative_prod cumulative_sum errstate geomspace insert isdtype matrix_transpose
    matvec nanpercentile nanquantile spacing unstack vecdot vecmat"""
DESCRIPTIONS = "broadcast_shapes can_cast issubdtype ndim promote_types result_type shape size"
WAITING = "argwhere bincount flatnonzero nonzero unique"
NOT_COMPILED = "cholesky inv matmul zeros zeros_like"


class Device:
    current = 0

    def __init__(self, device=None):
        self.id, self.previous = Device.current if device is None else int(device), []
        self.mem_info = (70 * 2**30, 80 * 2**30)

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __repr__(self):
        return f"<CUDA Device {self.id}>"

    def __enter__(self):
        self.previous.append(Device.current)
        Device.current = self.id
        return self

    def __exit__(self, *_):
        Device.current = self.previous.pop()


def _found(values, kind):
    for value in values:
        if isinstance(value, (list, tuple)):
            yield from _found(value, kind)
        elif isinstance(value, kind):
            yield value


def _unwrapped(value):
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(map(_unwrapped, value))
    return value.host if isinstance(value, ndarray) else value


def _wrapped(value, device):
    if isinstance(value, (list, tuple)):
        return tuple(_wrapped(part, device) for part in value)
    return ndarray(np.asarray(value), device)


def _owner(host):
    while getattr(host, "base", None) is not None:
        host = host.base
    return host


def _launch(name, arrays):
    if strays := [array.device for array in arrays if array.device.id != Device.current]:
        raise ValueError(f"{name}: an array is on {strays[0]}, but {Device()} is current")
    if name not in ("empty", "empty_like"):
        # CuPy joins a few arrays by copying each of them.
        counts["launch"] += len(arrays) if name in ("concatenate", "stack") else 1
        counts["wait"] += name in WAITING.split()
        if name not in NOT_COMPILED.split():
            layouts = {(a.dtype, a.flags.c_contiguous or a.ndim) for a in arrays}
            compiled.add((name, frozenset(layouts)))


def on_device(name, function):
    """NumPy's function as CuPy's."""

    def run(*args, **options):
        given = (*args, *options.values())
        if any(True for _ in _found(given, np.ndarray)):
            raise TypeError(f"{name}: Unsupported type <class 'numpy.ndarray'>")
        arrays = list(_found(given, ndarray))
        with np.errstate(all="ignore"):
            result = function(*_unwrapped(args), **{k: _unwrapped(v) for k, v in options.items()})
        first = result[0] if isinstance(result, (list, tuple)) else result
        viewed = [array for array in arrays if _owner(array.host) is _owner(first)]
        if viewed and "out" not in options and result is not None:
            return viewed[0] if result is viewed[0].host else _wrapped(result, viewed[0].device.id)
        _launch(name, arrays)
        if name == "concatenate" and options.get("axis", 0) is None:  # It ravels each first.
            counts["launch"] += sum(not array.flags.c_contiguous for array in arrays)
        if name.startswith("empty") and first.dtype.kind == "f":
            first.fill(np.nan)
        return None if result is None else _wrapped(result, Device.current)

    return run


class ndarray:
    __array_priority__ = 100

    def __init__(self, host, device):
        self.host, self._device = host, device

    device = property(lambda self: Device(self._device))
    data = property(lambda self: types.SimpleNamespace(ptr=self.host.ctypes.data))

    def __array__(self, *args, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *args, **options):
        return on_device(ufunc.__name__, getattr(ufunc, method))(*args, **options)

    def __array_function__(self, function, kinds, args, options):
        return getattr(cupy, function.__name__)(*args, **options)

    def __len__(self):
        return len(self.host)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __repr__(self):
        return repr(self.get())

    def __format__(self, specification):
        return format(self.get(), specification)

    def __reduce__(self):
        return array, (self.get(),)

    def get(self):
        counts["wait"] += 1
        return self.host.copy()

    def __dlpack__(self, *, dl_device=None, **options):
        if dl_device is None:
            raise BufferError("Unsupported device in DLTensor.")
        return self.get().__dlpack__(**options)

    def _index(self, index):
        parts = index if isinstance(index, tuple) else (index,)
        parts = tuple(asarray(p) if isinstance(p, (np.ndarray, list)) else p for p in parts)
        counts["wait"] += any(part.dtype == bool for part in _found(parts, ndarray))
        return parts if any(part is ... for part in parts) else (*parts, ...)

    def __getitem__(self, index):
        return on_device("take", operator.getitem)(self, self._index(index))

    def __setitem__(self, index, value):
        on_device("copy", operator.setitem)(self, self._index(index), value)


def _read(name):
    return lambda self: getattr(self.get(), name)()


def _in_place(function):
    return lambda self, other: (function(self, other, out=self), self)[1]


def array(values, dtype=None, *, copy=True, order="K"):
    if not isinstance(values, ndarray):
        if any(True for _ in _found([values], ndarray)):
            return cupy.stack([asarray(value, dtype) for value in values])
        counts["upload"] += 1
        return ndarray(np.array(values, dtype, order=order), Device.current)
    if values.device != Device():
        counts["launch"] += 1
        return ndarray(np.array(values.host, dtype, order=order), Device.current)
    return values.astype(values.dtype if dtype is None else dtype, order=order, copy=bool(copy))


def asarray(values, dtype=None, order="K", *, copy=None):
    return array(values, dtype, copy=copy, order=order)


def garbage_cholesky(G):
    L = np.tril(G)
    with contextlib.suppress(np.linalg.LinAlgError):
        return np.linalg.cholesky(G)
    for matrix in L.reshape(-1, *L.shape[-2:]):
        for j in range(len(matrix)):
            column = matrix[j:, j] - matrix[j:, :j] @ matrix[j, :j]
            if not column[0] > 0:
                break
            matrix[j:, j] = column / np.sqrt(column[0])
    return L


def forbidden(*args, **kwargs):
    raise AssertionError("CuPy loops over a batch, or does not broadcast, in this function")


def _module(name, **contents):
    module = types.ModuleType(name)
    vars(module).update(contents)
    return module


def _cuda():
    card = {"name": b"stand-in", "major": 9, "minor": 0, "multiProcessorCount": 1}
    runtime = types.SimpleNamespace(
        is_hip=False,
        getDeviceCount=lambda: 2,
        getDeviceProperties=lambda index: card | {"totalGlobalMem": Device().mem_info[1]},
    )
    return _module(
        "cupy.cuda",
        Device=Device,
        device=_module("cupy.cuda.device", Device=Device),
        runtime=runtime,
        get_current_stream=lambda: types.SimpleNamespace(ptr=100 + Device.current),
    )


def _build():
    module = _module("cupy", __version__="14.0.1", __path__=[], cuda=_cuda())
    for name in set(np.__all__) - set(ABSENT.split()) - {"__version__", "test"}:
        value = getattr(np, name) if name[0] != "_" and name in vars(np) else None
        if isinstance(value, type) or name in ("inf", "nan", "pi", "e"):
            setattr(module, name, value)
        elif name in DESCRIPTIONS.split():
            setattr(module, name, lambda *args, value=value: value(*_unwrapped(args)))
        elif callable(value):
            setattr(module, name, on_device(name, value))
    module.concat = module.concatenate
    module.add.at = on_device("add.at", np.add.at)
    module.ndarray, module.array, module.asarray, module.newaxis = ndarray, array, asarray, None
    pool = types.SimpleNamespace(free_bytes=lambda: 0, get_limit=lambda: 0, used_bytes=lambda: 0)
    module.get_default_memory_pool = lambda: pool
    module.linalg = _module(
        "cupy.linalg",
        **dict.fromkeys(["qr", "svd", "solve", "pinv", "lstsq"], forbidden),
        **{
            name: on_device(name, getattr(np.linalg, name))
            for name in ("inv", "norm", "eigh", "eigvalsh")
        },
        cholesky=on_device("cholesky", garbage_cholesky),
    )
    module.fft = _module("cupy.fft")

    for name in ("shape", "ndim", "size", "dtype", "itemsize", "nbytes", "strides", "flags"):
        setattr(ndarray, name, property(operator.attrgetter(f"host.{name}")))
    for name in ("T", "mT"):
        setattr(ndarray, name, property(on_device(name, operator.attrgetter(name))))
    methods = "all any argsort astype copy max mean min ravel reshape round std sum swapaxes var"
    for name in methods.split():
        setattr(ndarray, name, on_device(name, getattr(np.ndarray, name)))
    for name in ("__bool__", "__int__", "__float__", "item", "tolist"):
        setattr(ndarray, name, _read(name))
    ndarray.__neg__, ndarray.__abs__, ndarray.__invert__ = (
        module.negative,
        module.abs,
        module.invert,
    )
    comparisons = "eq=equal ne=not_equal lt=less le=less_equal gt=greater ge=greater_equal"
    arithmetic = """add=add sub=subtract mul=multiply truediv=divide floordiv=floor_divide mod=mod
        pow=power matmul=matmul and=bitwise_and or=bitwise_or xor=bitwise_xor"""
    for pair in f"{comparisons} {arithmetic}".split():
        name, function = pair.partition("=")[0], getattr(module, pair.partition("=")[2])
        setattr(ndarray, f"__{name}__", function)
        if pair in arithmetic.split():
            setattr(ndarray, f"__r{name}__", lambda a, b, function=function: function(b, a))
            setattr(ndarray, f"__i{name}__", _in_place(function))
    return module


cupy = _build()


@functools.cache
def _modules():
    """The stand-in's modules, and array-api-compat's on top of them."""
    own = {m.__name__: m for m in (cupy, cupy.cuda, cupy.cuda.device, cupy.linalg, cupy.fft)}
    prefixes = ("cupy", "array_api_compat.cupy")
    real = {name: sys.modules.pop(name) for name in list(sys.modules) if name.startswith(prefixes)}
    wrapper = vars(array_api_compat).pop("cupy", None)
    try:
        sys.modules.update(own)
        importlib.import_module("array_api_compat.cupy")
        return {
            name: sys.modules.pop(name) for name in list(sys.modules) if name.startswith(prefixes)
        }
    finally:
        sys.modules.update(real)
        vars(array_api_compat).pop("cupy", None)
        vars(array_api_compat).update({"cupy": wrapper} if wrapper else {})


@contextlib.contextmanager
def installed():
    """Yield array-api-compat's namespace for CuPy, with the stand-in behind it."""
    modules = _modules()
    with pytest.MonkeyPatch.context() as patch:
        for name, module in modules.items():
            patch.setitem(sys.modules, name, module)
        patch.setattr(array_api_compat, "cupy", modules["array_api_compat.cupy"], raising=False)
        counts.clear()
        yield modules["array_api_compat.cupy"]
