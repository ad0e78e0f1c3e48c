"""The public API is exactly the listed names, and the docs agree with the code."""

import ast
import importlib
import inspect
import re
from pathlib import Path

import pytest

import sagacity

ROOT = Path(__file__).parent.parent

# Users' programs import these names. Removing one is a breaking change, for the changelog.
PUBLIC = {
    "sagacity": """
        BY_CORRELATION BY_ROOT Aggregate AggregateRef Cancel Cancelled CommandIdConflict Config
        ConfigError Context CorruptRecord DeadLetter DeadLettered DefinitionError EventRouter
        Future Limit LimitExceeded OutcomeUnknown Overloaded ProcessManager Projector Receipt
        Rejected Rejection Retry Run RunResult Runtime Saga SagaState SagacityError Schedule Send
        SequenceMismatch Start Status StepContext StoreUnavailable StoredEvent UnknownShape
        UnstorableValue UsageError WaitTimeout applies handles prepares rejected step upcasts
        workflow Cron RunContext RunEnded StepFailed Erased Rewritten RunRemoved RunFailed Item
        ItemStream ListedRun RunListing RunNotFound RunSummary TransientError Wait
    """,
    "sagacity.testing": """
        Plan Scenario Simulation SimulationFailure schedules step_context
    """,
    "sagacity.inspection": """
        EventView Frame Inspector LetterGroup LetterView Match Page ResolutionView
        RunDetail RunView StatusView StepView AttemptView EditView RefusalView StateView
        Throughput Trace TraceNode plain
    """,
    "sagacity.integrations.sqlalchemy": "Database metadata",
    "sagacity.integrations.django": """
        Database aget_runtime get_runtime recycle_connections simulate use_runtime with_lifespan
    """,
    "sagacity.observability": "JsonFormatter",
    "sagacity.web": "LOOPBACK Token create_app",
    "sagacity.domains.checkout": """
        COMPONENTS DECLINED_CARD UNDELIVERABLE Charge ExampleMailer ExamplePayments
        ExampleShipping Inventory Mailer Order Payments Release Released Reserve Reserved
        Restock Restocked Shipment Shipping checkout example_services
    """,
    "sagacity.domains.poker": """
        COMPONENTS HOLDEM OMAHA CallOffHand Check CheckOrCall DepositFunds Fold Hand History
        LeaveTable MuckCards OpenTable Player RaiseTo Replayed ReserveFunds Rules ShowCards
        StartHand Table Unreadable WithdrawFunds move read_histories replay shuffled_deck
    """,
    "sagacity.config": """
        Alert Config ConfigError LoggingConfig MetricsConfig ObservabilityConfig TracingConfig
    """,
    "sagacity.model": "Message",
    "sagacity.web.event_service": "serving_events",
    "sagacity.domains.payout": "COMPONENTS Approved Batch Declined Line Provider payout",
    "sagacity.domains.bank": """
        COMPONENTS Account AccountClosed AccountOpened CloseAccount Deposit Deposited
        HeldWithdrawn MoneySent MoneyTransferRequested OpenAccount Refunded RequestMoneyTransfer
        SendMoney Transfer Withdraw WithdrawHeld Withdrawn
    """,
}


@pytest.mark.parametrize("path", PUBLIC)
def test_the_public_names_are_just_these(path):
    module, names = importlib.import_module(path), set(PUBLIC[path].split())

    assert names - set(vars(module)) == set()
    assert set(getattr(module, "__all__", names)) == names


def test_the_reference_shows_every_public_name():
    shown = set(
        re.findall(r"^::: sagacity\.(\w+)$", (ROOT / "docs/reference.md").read_text(), re.M)
    )

    assert set(sagacity.__all__) - shown == set()


@pytest.mark.parametrize("path", [path for path in PUBLIC if ".domains" not in path])
def test_every_public_name_has_a_docstring(path):
    found = {name: getattr(importlib.import_module(path), name) for name in PUBLIC[path].split()}
    for name, cls in [(name, each) for name, each in found.items() if inspect.isclass(each)]:
        assert not (cls.__doc__ or f"{name}(").startswith(f"{name}("), name  # A dataclass's own.
        own = [base for base in cls.__mro__ if base.__module__.startswith("sagacity")]
        members = {member for base in own for member in vars(base) if member[0] != "_"}
        found |= {f"{name}.{member}": getattr(cls, member, None) for member in members}
    described = {n: x for n, x in found.items() if inspect.isfunction(x) or isinstance(x, property)}
    assert [name for name, each in described.items() if not inspect.getdoc(each)] == []


def test_the_example_domains_use_the_public_names_alone():
    # A domain that needs an extra says so in the same words as the library.
    allowed = re.compile(r"sagacity(\.domains.*|\.extras|\.integrations\.django)?")
    for path in [*ROOT.glob("sagacity/domains/**/*.py"), *ROOT.glob("examples/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("sagacity"):
                assert allowed.fullmatch(node.module), f"{path} imports {node.module}"


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
                slugs = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
                assert anchor in slugs, f"{page.name} links to {target}#{anchor}"


def test_the_architecture_names_files_that_exist():
    files = re.findall(r"`(\w+/[\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text())

    assert files
    assert [file for file in files if not (ROOT / "sagacity" / file).exists()] == []
