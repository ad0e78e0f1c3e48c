"""An exact read model. It can simply add: each event commits with the projector's position."""

from django.db.models import F

from examples.billing.models import Revenue
from examples.billing.subscriptions import Paid, Subscription
from sagacity import Projector, handles


class RevenueByMonth(Projector, name="revenue", sources=[Subscription], transactional=True):
    """Adds each payment to its month's row."""

    @handles
    def paid(self, event: Paid) -> None:
        Revenue.objects.get_or_create(month=event.month)
        Revenue.objects.filter(month=event.month).update(cents=F("cents") + event.cents)

    def reset(self) -> None:
        Revenue.objects.all().delete()
