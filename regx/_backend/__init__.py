"""What the array API lacks, and the passes over the rows."""

from .base import Backend
from .blocking import select
from .dispatch import (
    backend_for,
    backend_of,
    is_numpy,
    kernel,
    library_name,
    methods_on_own_device,
    namespace,
    on_own_device,
    row_map,
    row_reduction,
    to_device,
)
from .records import Array, leaves, record, static, tree_map
from .threads import one_blas_thread

__all__ = [
    "Array",
    "Backend",
    "backend_for",
    "backend_of",
    "is_numpy",
    "kernel",
    "leaves",
    "library_name",
    "methods_on_own_device",
    "namespace",
    "on_own_device",
    "one_blas_thread",
    "record",
    "row_map",
    "row_reduction",
    "select",
    "static",
    "to_device",
    "tree_map",
]
