"""The message types of one component, by stored name, and the upcasters that lead to them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from sagacity.codec.codec import Codec
from sagacity.codec.packing import unpack_payload
from sagacity.errors import DefinitionError, UnknownShape

Upcast = Callable[[dict[str, Any]], dict[str, Any]]


@dataclass(frozen=True)
class Upcaster:
    old_name: str
    to: type
    function: Upcast

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        return self.function(data)


def upcasts(old_name: str, *, to: type) -> Callable[[Upcast], Upcaster]:
    """Make a component that reads stored values named `old_name` as the class `to`."""
    if not (isinstance(old_name, str) and isinstance(to, type)):
        raise DefinitionError('upcasts takes a stored name and a class: @upcasts("Old", to=New)')
    return lambda function: Upcaster(old_name, to, function)


class TypeRegistry:
    def __init__(self, owner: str, codecs: Iterable[Codec], upcasters: Sequence[Upcaster]) -> None:
        self.owner = owner
        self.by_class = {codec.annotation: codec for codec in codecs}
        self.by_name: dict[str, Codec] = {}
        for codec in self.by_class.values():
            if self.by_name.setdefault(codec.name, codec) is not codec:
                raise DefinitionError(f"{owner} has two classes named {codec.name}; rename one")
        self._chains: dict[str, list[Upcaster]] = {}
        for first in upcasters:
            chain = self._chain(first, upcasters)
            if chain and self._chains.setdefault(first.old_name, chain) is not chain:
                raise DefinitionError(f"{owner} has two upcasters for {first.old_name}")
            if chain and first.old_name in self.by_name.keys() - {chain[-1].to.__name__}:
                # A new event would be applied as one class, and replayed as the other.
                raise DefinitionError(
                    f"{owner} still takes {first.old_name}, which an upcaster reads as "
                    f"{chain[-1].to.__name__}; remove one of the two"
                )

    def _chain(self, first: Upcaster, others: Sequence[Upcaster]) -> list[Upcaster]:
        """The upcasters that lead from `first` to a class of this catalog, if any do."""
        if first.to in self.by_class:
            return [first]
        rest = [each for each in others if each is not first]
        for following in rest:
            if following.old_name == first.to.__name__ and (tail := self._chain(following, rest)):
                return [first, *tail]
        return []

    def class_of(self, name: str) -> Any:
        """The class that values stored under `name` are read as, or None."""
        if name in self._chains:
            return self._chains[name][-1].to
        return self.by_name[name].annotation if name in self.by_name else None

    def decode(self, name: str, payload: bytes) -> Any:
        if name in self.by_name and name not in self._chains:
            return self.by_name[name].decode(payload)
        return self.read(name, *unpack_payload(payload))

    def read(self, name: str, shape: int, data: Any) -> Any:
        codec = self.by_name.get(name)
        chain = self._chains.get(name)
        if codec is not None and (chain is None or shape == codec.shape):
            return codec.read(shape, data)
        if chain is None:
            raise UnknownShape(
                f"{self.owner} does not know the stored type {name}; "
                f'run the code that wrote it, or add @upcasts("{name}", to=...)'
            )
        for upcaster in chain:
            try:
                data = upcaster(data)
            except Exception as error:
                raise UnknownShape(f"the upcaster for {name} raised {error!r}") from error
        return self.by_class[chain[-1].to].adopt(data)
