"""The only place below `mc` that names an array library."""

from .base import Backend
from .blocking import select
from .dispatch import backend_for, backend_of, kernel, library_name, namespace
from .records import Array, leaves, record, static, tree_map
from .threads import borrow_cores

__all__ = [
    "Array",
    "Backend",
    "backend_for",
    "backend_of",
    "borrow_cores",
    "kernel",
    "leaves",
    "library_name",
    "namespace",
    "record",
    "select",
    "static",
    "tree_map",
]
