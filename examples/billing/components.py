"""Everything that the runtime runs."""

from examples.billing.erasure import erasure
from examples.billing.invoicing import Collector, collection, invoicing, monthly
from examples.billing.outside import gateway
from examples.billing.partners import Commission, Partner, payout
from examples.billing.revenue import RevenueByMonth
from examples.billing.subscriptions import Subscription

COMPONENTS = [
    *(Subscription, invoicing, monthly, Collector, collection),
    *(Partner, Commission, payout),
    *(RevenueByMonth, erasure, gateway),
]
