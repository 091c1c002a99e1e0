"""PyTorch, with autograd and the transformations of `torch.func`."""

from .backend import TorchBackend as TorchBackend
