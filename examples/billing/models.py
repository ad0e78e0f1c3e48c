"""The application's own tables."""

import uuid

from django.db import models


class Customer(models.Model):
    """A customer's personal data. The id is also the root of the subscription."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    email = models.EmailField(unique=True)
    card = models.TextField()


class Revenue(models.Model):
    """A month's revenue. The projector in `revenue.py` keeps it up to date."""

    month = models.TextField(primary_key=True)
    cents = models.BigIntegerField(default=0)


class OutsideCall(models.Model):
    """What the stand-ins in `outside.py` were asked to do."""

    key = models.TextField(primary_key=True)
    kind = models.TextField()
    party = models.TextField()
    cents = models.BigIntegerField()
