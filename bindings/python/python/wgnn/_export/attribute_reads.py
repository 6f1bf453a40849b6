"""Records which attributes of a `Data` the model asks for, whether or not the example has them."""

from collections.abc import Callable
from types import new_class
from typing import Any

from .._values import attributes_of, flatten, is_data, typed_name


def _override(value: Any, methods: dict[str, Any]) -> None:
    """Overrides `methods` of `value` by giving it a class of its own, which its copies keep."""
    own = type(value)
    object.__setattr__(value, "__class__", new_class(own.__name__, (own,), exec_body=lambda body: body.update(methods)))


def _noting(method: Any, note: Callable[..., Any]) -> Callable[..., Any]:
    def noted(self: Any, *args: Any, **kwargs: Any) -> Any:
        note(self, *args, **kwargs)
        return method(self, *args, **kwargs)

    return noted


def watch(data: Any, asked: set[str]) -> None:
    """Makes `data` add each name that is looked up in it to `asked`. `x.*` stands for every type's `x`, and `*` for any
    name.
    """
    own, made = type(data), set()
    if not is_data(data):
        noted = _noting(own.__getattribute__, lambda _, name: None if name.startswith("__") else asked.add(name))
        try:
            return _override(data, {"__getattribute__": noted, "__slots__": ()})
        except (AttributeError, TypeError):
            # An object of a built-in class cannot be watched.
            return asked.update(attributes_of(data))

    def read(store: Any, key: Any, *_: Any, **__: Any) -> None:
        if not str(key).startswith("_") and (name := typed_name(str(key), store._key)) not in made:
            asked.add(name)

    def write(store: Any, key: str, _: Any) -> None:
        if key not in store._mapping:
            made.add(typed_name(key, store._key))

    def contains(self: Any, key: Any) -> bool:
        asked.update([str(key), f"{key}.*"])
        return key in own.keys(self)

    for store in data.stores:
        notes = {"__getitem__": read, "get": read, "__setitem__": write}
        _override(store, {name: _noting(getattr(type(store), name), note) for name, note in notes.items()})

    everything = ["*", *flatten({"": data})]
    whole: dict[str, Callable[..., Any]] = {
        "keys": lambda _: asked.add("*"),
        "collect": lambda _, key, *__, **___: asked.add(f"{key}.*"),
        **dict.fromkeys(("__iter__", "to_dict", "to_namedtuple"), lambda _: asked.update(everything)),
        "__call__": lambda _, *keys: asked.update(keys or everything),
    }
    methods: dict[str, Any] = {
        name: _noting(getattr(own, name), note) for name, note in whole.items() if name in dir(own)
    }
    if hasattr(own, "num_graphs"):
        methods["num_graphs"] = property(_noting(own.num_graphs.fget, lambda _: asked.add("num_graphs")))
    _override(data, {**methods, "__contains__": contains})
