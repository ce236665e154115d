import torch

from . import _C  # noqa: F401

scaled_add = torch.ops.twin.scaled_add
