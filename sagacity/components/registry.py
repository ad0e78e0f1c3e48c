"""The components of one runtime, and the names that the store knows them by."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sagacity.codec.shapes import Shape
from sagacity.codec.type_registry import TypeRegistry
from sagacity.codec.upcasters import Upcaster, check_reach
from sagacity.components.fingerprints import fingerprint
from sagacity.components.protocols import (
    Behavior,
    GrantsPermits,
    Identity,
    Revision,
    RunsJobs,
    Setup,
    Subscribes,
    TakesTurns,
)
from sagacity.errors import DefinitionError, ShapesUnavailable, StoreUnavailable
from sagacity.journal.inbox import FOR_CODE
from sagacity.journal.queries import Session
from sagacity.journal.records import Changes, ComponentRow, InboxRow, RevisionRow, Row
from sagacity.journal.store import Store
from sagacity.journal.writes import Transaction


@dataclass(frozen=True)
class Conflict:
    """A change of a component's type that leaves it unclear how to read the type's stored data."""

    component: str
    type: str
    problem: str


class Registry:
    """Holds one runtime's behaviors, and reconciles their names and types with the store."""

    def __init__(self, components: Iterable[Any], setup: Setup) -> None:
        components = list(components)
        upcasters = [each for each in components if isinstance(each, Upcaster)]
        self.setup = replace(setup, upcasters=upcasters)
        self.behaviors: list[Behavior] = []
        self._by_definition: dict[int, list[Behavior]] = {}
        """Each component's behaviors: its own, and then any such as a workflow's `NAME/steps`."""
        self._left_to_others: list[Behavior] = []
        for component in components:
            if isinstance(component, Upcaster):
                continue
            if not hasattr(component, "_behaviors"):
                raise DefinitionError(
                    f"{component!r} is not a component: an Aggregate, Saga, ProcessManager or "
                    "Projector class, an EventRouter, a workflow or an upcaster"
                )
            behaviors = component._behaviors(self.setup)
            self._by_definition[id(component)] = behaviors
            self.behaviors += behaviors
        types = [each for behavior in self.behaviors for each in behavior.types]
        whole = {cls for each in types for cls in each.by_class}
        check_reach(upcasters, {cls for each in types for cls in each.nested} - whole)
        self._public: dict[str, str] = {}
        self._stored: dict[str, str] = {}
        self._index()
        # When this code cannot read a message, or leaves it to a newer workflow revision, it puts
        # the message's lane on hold with this value. The fingerprint lets a process with different
        # code see that it should try the lane again.
        self.hold = f"{FOR_CODE}{fingerprint(sorted(each.fingerprint for each in self.behaviors))}"

    def _index(self) -> None:
        """Index the behaviors by stored name, and let each find the others that it refers to."""
        self.by_stored: dict[str, Behavior] = {}
        for behavior in self.behaviors:
            if self.by_stored.setdefault(behavior.stored, behavior) is not behavior:
                raise DefinitionError(
                    f"two components are, or once were, named {behavior.stored!r}; rename one"
                )
        for behavior in self.behaviors:
            behavior.link(self)
        kinds = TakesTurns | RunsJobs | GrantsPermits
        self.durable: list[Behavior] = [b for b in self.behaviors if isinstance(b, kinds)]
        """The behaviors that have lanes in the store, which is all but in-memory projectors."""
        self.durable_subscribers = [each for each in self.durable if isinstance(each, Subscribes)]
        self.running = [each for each in self.durable if each not in self._left_to_others]
        """The durable behaviors whose stored work this process does, if it does any."""
        self.running_names = {each.stored for each in self.running}
        self.paced = {e.stored for e in self.running if isinstance(e, RunsJobs) and e.is_paced}
        self.subscribers = [each for each in self.running if isinstance(each, Subscribes)]

    def place(self, background: bool | Iterable[object], components: Iterable[object]) -> bool:
        """Apply `Runtime(background=)`, and return whether this process does any stored work.

        If `background` lists some of the user's `components`, or their names, the rest are left to
        other processes. Limits never are, because any step may need a permit.
        """
        if isinstance(background, str) or hasattr(background, "_behaviors"):
            raise DefinitionError("background= takes True, False, or a list of components or names")
        if not isinstance(background, Iterable):
            return bool(background)
        parts = filter(None, (self._by_definition.get(id(each)) for each in components))
        by_name = {behaviors[0].name: behaviors for behaviors in parts}
        chosen = [each if isinstance(each, str) else self.of(each).name for each in background]
        for name in chosen:
            if name not in by_name:
                known = ", ".join(sorted(by_name)) or "none"
                raise DefinitionError(f"{name!r} is not among the components, which are: {known}")
        others = [each for name in by_name if name not in chosen for each in by_name[name]]
        # With an empty list, the process is the same as one with `background=False`.
        self._left_to_others = [b for b in others if chosen and not isinstance(b, GrantsPermits)]
        self._index()
        return bool(chosen)

    def of(self, definition: object) -> Behavior:
        """Return the behavior of a component, given the class or object that the user passed."""
        behaviors = self._by_definition.get(id(definition))
        if behaviors is None:
            label = getattr(definition, "__name__", repr(definition))
            raise DefinitionError(f"{label} is not among the components; add it to Runtime([...])")
        return behaviors[0]

    def get(self, stored: str) -> Behavior:
        """Return the behavior with a stored name, or an inert placeholder if its code is absent."""
        return self.by_stored.get(stored) or Behavior(None, Identity(stored), self.setup)

    def revisions(self) -> list[Revision]:
        """Return the revisions of the running behaviors, for which this process shows life."""
        return _revisions_of(self.running)

    def public_name(self, stored: str) -> str:
        """Return the current name of the component that is stored under `stored`."""
        return self._public.get(stored, stored)

    def stored_name(self, name: str) -> str:
        """Return the name under which the store keeps the component that is, or was, `name`."""
        return self._stored.get(name, name)

    def adopt_names(self, session: Session) -> list[ComponentRow]:
        """Give each behavior its stored name, and return the component rows to add or update.

        A renamed component keeps its first name in the store, so no row has to move, and old and
        new code can run side by side.
        """
        known = {row.name: row for row in session.components()}
        rows = dict(known)
        for behavior in self.durable:
            behavior.stored = stored = self._first_name(behavior, known)
            if behavior.name not in known:
                earlier = [row for row in known.values() if row.stored_name == stored]
                rows |= {row.name: ComponentRow(row.name, stored, row.kind, 0) for row in earlier}
                rows[behavior.name] = ComponentRow(behavior.name, stored, behavior.kind, 1)
        self.learn_names(rows.values())
        self._index()
        return [row for name, row in rows.items() if known.get(name) != row]

    def learn_names(self, rows: Collection[ComponentRow]) -> None:
        """Refresh the maps between current and stored names from the store's component rows.

        Another process may rename a component while this one runs. Any thread may call this method.
        """
        current = {row.stored_name: row.name for row in rows if row.current}
        self._stored = {row.name: row.stored_name for row in rows}
        self._public = current | {each.stored: each.name for each in self.behaviors}

    def _first_name(self, behavior: Behavior, known: dict[str, ComponentRow]) -> str:
        """Return the stored name for a behavior, looking under its previous names too."""
        rows = [known[name] for name in (behavior.name, *behavior.previous_names) if name in known]
        if len({row.stored_name for row in rows}) > 1:
            raise DefinitionError(
                f"the store has separate data under {' and '.join(row.name for row in rows)}, "
                "so they cannot be names of one component"
            )
        if rows and rows[0].kind != behavior.kind:
            raise DefinitionError(
                f"in this store {rows[0].name!r} names a {rows[0].kind}, not a {behavior.kind}"
            )
        return rows[0].stored_name if rows else behavior.name

    def _stored_types(self, session: Session) -> Iterator[tuple[Behavior, TypeRegistry, bool]]:
        """Load the store's shapes. Yield each durable behavior with each set of its types, and
        whether the behavior's data is all of format 1, which recorded no shapes."""
        shapes, known = self.setup.shapes, {row.stored_name for row in session.components()}
        shapes.learn(session.shapes())
        from_format_1 = known - {shape.component for shape in shapes.all}
        for behavior in self.durable:
            for types in behavior.types:
                types.component = behavior.stored
                yield behavior, types, behavior.stored in from_format_1

    def conflicts(self, session: Session) -> list[Conflict]:
        """Return everything that `adopt_shapes` would raise for. Call this before that method."""
        found = (
            Conflict(behavior.name, name, problem)
            for behavior, types, is_from_format_1 in self._stored_types(session)
            for name, problem in types.conflicts(is_from_format_1)
        )
        return [*dict.fromkeys(found)]

    def adopt_shapes(self, session: Session, *, despite_conflicts: bool = False) -> list[Shape]:
        """Load the store's shapes, and return the shapes of this code's types that the store lacks.

        A shape is one version of a stored type's structure. Call `adopt_names` first, because
        shapes are filed under stored names. Raise `DefinitionError` for the first of the
        `conflicts`, unless `despite_conflicts` is set.
        """
        shapes = self.setup.shapes
        new: dict[tuple[str, str, int], Shape] = {}
        for _, types, is_from_format_1 in self._stored_types(session):
            for shape in types.new_shapes(is_from_format_1, despite_conflicts=despite_conflicts):
                shape.place = (shapes.all[-1].place + 1 if shapes.all else 0) + len(new)
                new.setdefault((shape.component, shape.name, shape.id), shape)
        shapes.learn([*shapes.all, *new.values()])
        return list(new.values())

    def adopt_revisions(self, session: Session, now: int, background: bool) -> list[RevisionRow]:
        """Give each workflow's definition its revision number, and return the rows to write."""
        known, new = session.revisions(), []
        alive = self.revisions() if background else []
        for each in _revisions_of(self.durable):
            numbers = {row.digest: row.place for row in known if row.component == each.component}
            each.number = numbers.get(each.digest, len(numbers))
            # Write a later revision's row each time that a process which runs steps opens. The
            # row's time is a heartbeat, which tells older code that newer code is running.
            if each.digest not in numbers or (each.number and each in alive):
                new.append(RevisionRow(each.component, each.digest, each.number, now))
        return new

    def _adopt(self, session: Session, now: int, background: bool) -> list[Row]:
        rows: list[Row] = [*self.adopt_names(session), *self.adopt_shapes(session)]
        return [*rows, *self.adopt_revisions(session, now, background)]

    def enrol(self, store: Store, *, background: bool = True) -> None:
        """Record new components, shapes and revisions in the store, and start new subscribers.

        With `background`, also queue the messages that components ask for when a runtime opens.
        """
        with store.read() as session:
            rows = self._adopt(session, 0, background)
            subscribers = {each.stored for each in self.durable_subscribers}
            is_news = rows or subscribers - session.cursors().keys()
            is_news = is_news or self._declarations(session)
        id, now = f"opened/{store.now()}", store.now()
        opening = [m for each in self.running if background for m in each.opening(id, now)]
        if is_news or opening:
            with store.transaction() as transaction:
                self._enrol(transaction, store, background)
                queued = [InboxRow.of(m, store.partition(m.component, m.key), now) for m in opening]
                transaction.write(Changes(queued=queued))
        # Other processes may add shapes later. That cannot happen to an in-memory store, which
        # also has no second connection to read shapes with.
        if store.location != ":memory:":
            self.setup.shapes.fetch = partial(_shapes_of, store)

    def _declarations(self, session: Session) -> list[Row]:
        return [row for each in self.durable_subscribers for row in each.declarations(session)]

    def _enrol(self, tx: Transaction, store: Store, background: bool) -> None:
        tx.write(Changes(rows=self._adopt(tx.session, tx.now, background)))
        tx.write(Changes(rows=self._declarations(tx.session)))
        cursors = tx.session.cursors()
        for behavior in self.durable_subscribers:
            if behavior.stored not in cursors:
                behavior.join(tx, store)


def _revisions_of(behaviors: Iterable[Behavior]) -> list[Revision]:
    return list(dict.fromkeys(each.revision for each in behaviors if each.revision))


def _shapes_of(store: Store, known: int) -> list[Shape]:
    """Read all of the store's shapes, or none if it has no more than the `known` number of them."""
    try:
        with store.read() as session:
            return session.shapes() if session.count_shapes() > known else []
    except StoreUnavailable as error:
        raise ShapesUnavailable(str(error)) from error
