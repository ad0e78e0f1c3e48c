"""Creates Sagacity's four tables."""

from django.db import migrations, models


class Migration(migrations.Migration):
    """The first form of the tables."""

    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Outbox",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("component", models.TextField()),
                ("key", models.TextField()),
                ("body", models.BinaryField()),
            ],
            options={"abstract": False, "default_permissions": ()},
        ),
        migrations.CreateModel(
            name="Marks",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("component", models.TextField()),
                ("slot", models.BigIntegerField()),
                ("generation", models.BigIntegerField()),
                ("commits", models.BigIntegerField()),
                ("source", models.TextField()),
                ("key", models.TextField()),
                ("sequence", models.BigIntegerField()),
                ("recorded_at", models.BigIntegerField()),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "unique_together": {("component", "slot")},
            },
        ),
        migrations.CreateModel(
            name="Places",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("projector", models.TextField()),
                ("source", models.TextField()),
                ("key", models.TextField()),
                ("next_sequence", models.BigIntegerField()),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "unique_together": {("projector", "source", "key")},
            },
        ),
        migrations.CreateModel(
            name="Steps",
            fields=[
                ("id", models.TextField(primary_key=True, serialize=False)),
                ("workflow", models.TextField()),
                ("run", models.TextField()),
                ("result_type", models.TextField(null=True)),
                ("result", models.BinaryField(null=True)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "indexes": [models.Index(fields=["run"], name="sagacity_steps_by_run")],
            },
        ),
    ]
