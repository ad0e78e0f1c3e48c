"""Sagacity's tables in the project's database. The models exist only for the migrations."""

from django.db import models


class _Bookkeeping(models.Model):
    """The base of the models below."""

    class Meta:
        """Nobody edits these tables, so they get no permissions."""

        abstract = True
        default_permissions = ()


class Outbox(_Bookkeeping):
    """A message that has yet to reach the store."""

    component = models.TextField()
    key = models.TextField()
    body = models.BinaryField()


class Marks(_Bookkeeping):
    """A count of a component's commits, by which a restore is noticed."""

    component = models.TextField()
    slot = models.BigIntegerField()
    generation = models.BigIntegerField()
    commits = models.BigIntegerField()
    source = models.TextField()
    key = models.TextField()
    sequence = models.BigIntegerField()
    recorded_at = models.BigIntegerField()

    class Meta(_Bookkeeping.Meta):
        """Each slot of a component has one count."""

        unique_together = [("component", "slot")]


class Places(_Bookkeeping):
    """A transactional projector's position in one stream."""

    projector = models.TextField()
    source = models.TextField()
    key = models.TextField()
    next_sequence = models.BigIntegerField()

    class Meta(_Bookkeeping.Meta):
        """A projector has one position in each stream."""

        unique_together = [("projector", "source", "key")]


class Steps(_Bookkeeping):
    """The result of a transactional step, or the fact that it may never have one."""

    id = models.TextField(primary_key=True)
    workflow = models.TextField()
    run = models.TextField()
    result_type = models.TextField(null=True)
    result = models.BinaryField(null=True)

    class Meta(_Bookkeeping.Meta):
        """A run's rows are deleted together when it ends."""

        indexes = [models.Index(fields=["run"], name="sagacity_steps_by_run")]
