"""An application that leaks an email address into all that it stores. It runs on 0.1.0 too."""

from dataclasses import dataclass
from datetime import timedelta

from sagacity import (
    Aggregate,
    Config,
    Context,
    ProcessManager,
    Projector,
    Rejected,
    Rejection,
    Retry,
    Runtime,
    Saga,
    Schedule,
    Send,
    StepContext,
    applies,
    handles,
    rejected,
    step,
    workflow,
)


@dataclass(frozen=True)
class Register:
    email: str


@dataclass(frozen=True)
class Registered:
    email: str


@dataclass(frozen=True)
class Complain:
    email: str
    is_fatal: bool = False


@dataclass(frozen=True)
class Greet:
    email: str


@dataclass(frozen=True)
class Greeted:
    email: str


@dataclass(frozen=True)
class Bounced:
    pass


class Taken(Rejected):
    """A refusal that carries the address as an attribute."""

    def __init__(self, email):
        super().__init__("it is taken", "taken")
        self.email = email


class Person(Aggregate, domain="person"):
    """An aggregate that puts the address into events, a timer, refusals and errors."""

    email: str = ""

    @handles
    def register(self, command: Register) -> list[Registered | Schedule]:
        if self.email:
            raise Taken(self.email)
        reminder = Schedule("reminder", Complain(command.email), after=timedelta(days=9_000))
        return [Registered(command.email), reminder]

    @handles
    def complain(self, command: Complain) -> None:
        raise (KeyError if command.is_fatal else Rejected)(f"{command.email} is {self.email}")

    @rejected
    def bounce(self, rejection: Rejection[Greet]) -> Bounced:
        return Bounced()

    @applies
    def registered(self, event: Registered) -> None:
        self.email = event.email

    @applies
    def bounced(self, event: Bounced) -> None:
        pass


class Mailbox(Aggregate, domain="mailbox"):
    """An aggregate that is sent the address. The root "full" refuses it, and "broken" fails."""

    greeted: list[str] = []

    @handles
    def greet(self, command: Greet) -> Greeted:
        if self.root == "full":
            raise Rejected(f"no room for {command.email}")
        if self.root == "broken":
            raise KeyError(command.email)
        return Greeted(command.email)

    @applies
    def note(self, event: Greeted) -> None:
        self.greeted.append(event.email)


class Greeting(Saga, name="greeting", source=Person):
    """A saga that copies the address into commands to three mailboxes."""

    @handles
    def greet(self, event: Registered) -> list[Send]:
        return [Send(Mailbox, root, Greet(event.email)) for root in ("shared", "full", "broken")]


class Onboarding(ProcessManager, name="onboarding", sources=[Person], key=lambda event: "all"):
    """A process manager that copies the address into its own event and into a command."""

    @handles
    def registered(self, event: Registered) -> list[Greeted | Send]:
        return [Greeted(event.email), Send(Mailbox, "full", Greet(event.email))]

    @rejected
    def bounce(self, rejection: Rejection[Greet]) -> None:
        pass

    @applies
    def note(self, event: Greeted) -> None:
        pass


class Stalled(Projector, name="stalled", sources=[Person], key=lambda event: "one"):
    """A projector that always fails, with the address in its error."""

    @handles
    def registered(self, event: Registered, context: Context) -> None:
        raise KeyError(event.email)


def look_up(ctx: StepContext[str]) -> str:
    ctx.ask(Mailbox, "shared", Greet(ctx.input))
    return ctx.input.upper()


def verify(ctx: StepContext[str]) -> None:
    raise OSError(f"cannot reach {ctx.input}")


checking = workflow("checking", [step("look up", look_up), step("verify", verify)])
COMPONENTS = [Person, Mailbox, Greeting, Onboarding, Stalled, checking]


def opened(store, *more, **settings):
    config = Config(snapshot_every=1, poll_interval=0.01, **settings)
    return Runtime([*COMPONENTS, *more], store=store, retry=Retry(attempts=1), config=config)


def fill(runtime, root, email, **options):
    person = runtime.ref(Person, root)
    person.ask(Register(email), **options)
    for command in Register(email), Complain(email), Complain(email, is_fatal=True):
        person.tell(command, **options)
    runtime.start(checking, email, id=root, **options)
    runtime.drain(30)
    letters = runtime.dead_letters.list(component="person")
    runtime.dead_letters.discard(ids=[each.id for each in letters if each.root == root])
    runtime.dead_letters.discard(component="mailbox")
    runtime.drain(30)
    person.tell(Complain(email, is_fatal=True), **options)
    runtime.drain(30)
