from django.db import models


class Customer(models.Model):
    id = models.TextField(primary_key=True)
    paid = models.IntegerField(default=0)


class Note(models.Model):
    text = models.TextField()


class Audit(models.Model):
    """A router may send it to another database."""
