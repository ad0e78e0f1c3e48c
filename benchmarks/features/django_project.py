"""The Django project that is timed: a model, two views, and the components that use the ORM."""

from django.db import models
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import path

from benchmarks.features.domain import Invoice, Meter, Reading, Record, Recorded
from sagacity import Projector, RunContext, StepContext, handles, workflow
from sagacity.integrations.django import get_runtime

COMPONENTS: list[object] = [Meter, Invoice]
"""A work adds its own components before the runtime opens."""


class Row(models.Model):
    id = models.UUIDField(primary_key=True)

    class Meta:
        app_label = "readings"


class Transactional(Projector, name="transactional", sources=[Meter], transactional=True):
    def reset(self) -> None:
        Row.objects.all().delete()

    @handles
    def recorded(self, event: Recorded) -> None:
        Row.objects.create(id=event.id)


def insert(ctx: StepContext, reading: Reading) -> None:
    Row.objects.create(id=reading.id)


@workflow("inserting")
async def inserting(run: RunContext, reading: Reading) -> None:
    await run.step(insert, reading, transactional=True)


def ask(request: HttpRequest) -> HttpResponse:
    command = Record.model_validate_json(request.body)
    receipt = get_runtime().ref(Meter, command.meter).ask(command)
    return JsonResponse({"position": receipt.position})


def tell(request: HttpRequest) -> HttpResponse:
    command = Record.model_validate_json(request.body)
    get_runtime().ref(Meter, command.meter).tell(command)
    return HttpResponse(status=202)


urlpatterns = [path("ask", ask), path("tell", tell)]
