"""A provider for the payout, and what must hold once a payout has ended."""

from decimal import Decimal

from sagacity import Rejected, SagaState
from sagacity.domains.bank import Account
from sagacity.domains.checkout.examples import _Recording
from sagacity.domains.payout import Batch, Line

FUNDS = Decimal(10**7)
UNKNOWN = "unknown"


def batch_of(count, amount=10_000, unknown=None):
    sellers = [UNKNOWN if n == unknown else f"seller {n}" for n in range(count)]
    return Batch("market", tuple(Line(seller, Decimal(amount)) for seller in sellers))


class FakeProvider(_Recording):
    """A payment provider that records its transfers and mails, and refuses the seller `UNKNOWN`."""

    _service = "provider"

    def transfer(self, key, line):
        if line.seller == UNKNOWN:
            raise Rejected("no such seller", code="unknown_seller")
        self._do(key, "transfer", line.seller)
        return key[:8]

    def reverse(self, key):
        self._undo(key)

    def mail(self, key, text):
        self._do(key, "mail", text)

    def paid(self):
        return sorted(each.detail for each in self.records("transfer") if not each.undone)

    def mails(self):
        return [each.detail for each in self.records("mail")]


def check(runtime, provider, batch, result):
    """Assert that every seller was paid exactly once, or that the whole payout was undone."""
    lines = batch.lines if result.state is SagaState.COMPLETED else ()
    assert result.state in (SagaState.COMPLETED, SagaState.FAILED)
    assert provider.paid() == sorted(line.seller for line in lines)
    spent = FUNDS - runtime.ref(Account, batch.account).state().balance
    assert spent == sum(line.amount for line in lines)
    assert len(set(provider.mails())) == len(provider.mails())
    assert runtime.status().limits["provider"].waiting == 0
