"""From a pulsed graph to a plan: layouts, fused kernels, packed weights and addresses.

expressions, statements, plan    the IR, which `printing` shows
walk, operations                 each node becomes a lazy tensor (`tensors`), and `emitter` stores the few that must be
memories                         histories and carries
fusion                           nests are joined
tiling, costs                    each nest gets a tile
memory_plan, calls               buffers get addresses, and nests become calls of kernels
"""

from pulsejit.lower.driver import lower
from pulsejit.lower.plan import Plan

__all__ = ["Plan", "lower"]
