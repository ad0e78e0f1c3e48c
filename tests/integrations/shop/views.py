import os

from django.db import connection, transaction
from django.http import JsonResponse
from django.urls import path

from sagacity.integrations.django import aget_runtime, get_runtime
from shop.domain import welcome
from shop.models import Customer, Note
from tests.integrations.signups import Subscribe, Subscription
from tests.logbook import Gate

slow_page = Gate()


@transaction.atomic
def sign_up(request, name):
    runtime, sending = get_runtime(), {"within": connection, "metadata": {"user": "clerk"}}
    Customer.objects.get_or_create(id=name)  # It reads before it writes.
    runtime.ref(Subscription, name).tell(Subscribe(5), **sending)
    runtime.start(welcome, name, id=name, **sending)
    transaction.set_rollback(name.startswith("x"))
    return JsonResponse({"process": os.getpid()})


async def summary(request):
    runtime = await aget_runtime()
    await runtime.drain(30, block=False)
    return JsonResponse(
        {
            "subscribed": sorted([e.root async for e in runtime.events(domain=Subscription)]),
            "welcomed": sum(
                [e.data.state == "completed" async for e in runtime.events(type="RunEnded")]
            ),
            "paid": {each.id: each.paid async for each in Customer.objects.all()},
            "notes": sorted([each.text async for each in Note.objects.all()]),
        }
    )


def notes(request):
    count = Note.objects.count()
    if "slow" in request.GET:
        slow_page()
    return JsonResponse({"notes": count})


async def welcome_now(request, name):
    runtime = await aget_runtime()
    run = await runtime.start(welcome, name, metadata={"user": "clerk"}, block=False)
    return JsonResponse({"is_known": (await run.result(block=False)).value})


urlpatterns = [
    path("sign-up/<name>", sign_up),
    path("summary", summary),
    path("notes", notes),
    path("welcome/<name>", welcome_now),
]
