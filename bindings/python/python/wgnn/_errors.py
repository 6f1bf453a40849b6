class Error(Exception):
    """Anything that goes wrong in wgnn. The message names the place and the cause."""


class InputError(Error, ValueError):
    """A file, model, graph or argument is missing, malformed or inconsistent."""


class ExportError(Error):
    """A model cannot be exported, or would not give PyTorch's answer."""
