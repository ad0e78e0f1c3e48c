"""Creates the example's own tables."""

import uuid

from django.db import migrations, models


class Migration(migrations.Migration):
    """The first form of the tables."""

    initial = True
    operations = [
        migrations.CreateModel(
            "Customer",
            [
                ("id", models.UUIDField(primary_key=True, default=uuid.uuid4, serialize=False)),
                ("email", models.EmailField(max_length=254, unique=True)),
                ("card", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            "Revenue",
            [
                ("month", models.TextField(primary_key=True, serialize=False)),
                ("cents", models.BigIntegerField(default=0)),
            ],
        ),
        migrations.CreateModel(
            "OutsideCall",
            [
                ("key", models.TextField(primary_key=True, serialize=False)),
                ("kind", models.TextField()),
                ("party", models.TextField()),
                ("cents", models.BigIntegerField()),
            ],
        ),
    ]
