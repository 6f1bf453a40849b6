class Error(Exception):
    """The base of wgnn's exceptions. The message says where and why the call failed."""


class InputError(Error, ValueError):
    """A file, model, graph or argument is missing, malformed or inconsistent."""


class NoAdapterError(InputError):
    """No adapter matches the device's name, as when one whose id was saved has gone."""


class ExportError(Error):
    """A model cannot be exported, or the exported model's output would differ from PyTorch's."""
