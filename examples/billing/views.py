"""The routes. They take forms, and answer in JSON."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import wraps
from typing import Any
from uuid import UUID

from django import forms
from django.db import IntegrityError, connection, transaction
from django.http import HttpRequest, JsonResponse
from django.shortcuts import get_object_or_404
from django.urls import path
from django.views.decorators.http import require_http_methods

from examples.billing.erasure import erasure
from examples.billing.invoicing import CardChanged, invoicing
from examples.billing.models import Customer, Revenue
from examples.billing.partners import Decision, Payout, payout
from examples.billing.subscriptions import Subscribe, Subscription
from sagacity import CommandIdConflict, Rejected, Run
from sagacity.integrations.django import get_runtime

PLANS = {"small": 10_00, "large": 900_00}
View = Callable[..., Any]


def route(method: str, **fields: forms.Field) -> Callable[[View], View]:
    """Give a view its form's fields as arguments, and turn what it gives or raises into JSON."""

    def decorate(view: View) -> View:
        @wraps(view)
        def respond(request: HttpRequest, **ids: object) -> JsonResponse:
            if not (form := type("Form", (forms.Form,), {**fields})(request.POST)).is_valid():
                return JsonResponse({"errors": form.errors}, status=400)
            try:
                return JsonResponse(view(**ids, **form.cleaned_data))
            except (Rejected, CommandIdConflict, IntegrityError) as error:
                return JsonResponse({"error": str(error)}, status=409)
            except LookupError as error:
                return JsonResponse({"error": str(error)}, status=404)

        return require_http_methods([method])(respond)

    return decorate


def _shown(run: Run[Any]) -> dict[str, Any]:
    progress = run.progress()
    return {"run": run.id, "state": progress.state, "error": progress.error}


@route(
    "POST",
    email=forms.EmailField(),
    card=forms.CharField(),
    plan=forms.ChoiceField(choices=[(each, each) for each in PLANS]),
    partner=forms.SlugField(required=False, max_length=50),
)
@transaction.atomic
def sign_up(email: str, card: str, plan: str, partner: str) -> dict[str, Any]:
    """Save the customer and begin the subscription. If the address is taken, neither happens."""
    customer = Customer(email=email, card=card)
    command = Subscribe(email, PLANS[plan], partner or None)
    get_runtime().ref(Subscription, customer.id).tell(command, within=connection)
    customer.save(force_insert=True)
    return {"id": customer.id}


@route("GET")
def show_customer(id: UUID) -> dict[str, Any]:
    customer = get_object_or_404(Customer, id=id)
    state = get_runtime().ref(Subscription, customer.id).state()
    return {"email": customer.email, "is_active": state.is_active, "invoices": state.invoices}


@route("POST", card=forms.CharField())
def change_card(id: UUID, card: str) -> dict[str, Any]:
    customer, runtime = get_object_or_404(Customer, id=id), get_runtime()
    customer.card = card
    customer.save(update_fields=["card"])
    for month, status in runtime.ref(Subscription, id).state().invoices.items():
        with suppress(LookupError, Rejected):  # Its collection has yet to begin, or has just ended.
            if status == "open" and _awaits_card(run := runtime.run(f"{id}/{month}")):
                run.send(CardChanged())
    return {}


def _awaits_card(run: Run[Any]) -> bool:
    return any(wait.kind == "message" for wait in run.waits())


@route("POST")
def request_erasure(id: UUID) -> dict[str, Any]:
    return _shown(get_runtime().start(erasure, str(get_object_or_404(Customer, id=id).id)))


@route("POST")
def invoice_now() -> dict[str, Any]:
    """For trying it out, without waiting for the first of the month."""
    return _shown(get_runtime().start(invoicing, datetime.now(UTC)))


@route(
    "POST",
    partner=forms.SlugField(max_length=50),
    cents=forms.IntegerField(min_value=1, max_value=10**12),
)
def request_payout(id: str, partner: str, cents: int) -> dict[str, Any]:
    return _shown(get_runtime().start(payout, Payout(partner, cents), id=id))


@route("POST", approve=forms.ChoiceField(choices=[("true", "true"), ("false", "false")]))
def decide(id: str, approve: str) -> dict[str, Any]:
    run = get_runtime().run(id, workflow="payout")
    run.send(Decision(approve == "true"), command_id="decision")
    return _shown(run)


@route("GET")
def show_run(id: str) -> dict[str, Any]:
    return _shown(get_runtime().run(id))


@route("GET")
def show_revenue() -> dict[str, Any]:
    return dict(Revenue.objects.values_list("month", "cents"))


urlpatterns = [
    path("customers", sign_up),
    path("customers/<uuid:id>", show_customer),
    path("customers/<uuid:id>/card", change_card),
    path("customers/<uuid:id>/erasure", request_erasure),
    path("invoicing", invoice_now),
    path("payouts/<slug:id>", request_payout),
    path("payouts/<slug:id>/decision", decide),
    path("runs/<slug:id>", show_run),
    path("revenue", show_revenue),
]
