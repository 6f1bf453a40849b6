"""The base of the public classes, whose state lives in the native library."""

from typing import TYPE_CHECKING, Any


class ReadOnly:
    """Refuses to set a public attribute, as in `graph.x = …`, since the library would never see the value.

    A user's subclass may keep attributes of its own.
    """

    # Hidden from type checkers, which would otherwise take any attribute to be assignable.
    if not TYPE_CHECKING:

        def __setattr__(self, name: str, value: Any) -> None:
            kind = type(self)
            if not name.startswith("_") and ReadOnly in kind.__bases__:
                raise AttributeError(
                    f"cannot set `{name}`: a {kind.__name__} keeps what it was made with, so make a new one"
                )
            super().__setattr__(name, value)
