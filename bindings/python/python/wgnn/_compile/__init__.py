"""`wgnn.compile`: a torch module whose forward and backward passes run on a device.

Terms
-----
trace
    One exported description, with the passes that run it (`passes.Passes`). It is for one setting of the model and one
    form of the arguments, and serves every graph that meets its conditions.
settings
    All that a trace takes as constant of the model: its parts, their modes and their plain attributes (`settings`).

Invariants
----------
- The model's own `forward` runs only on copies, except once to initialise lazy parameters.
- Each call compares the weights, the buffers and the edges by their values. A tensor's version would miss `.data`.
- A call either runs on the device or raises. It never runs in torch.
"""

from .module import Compiled

__all__ = ["Compiled"]
