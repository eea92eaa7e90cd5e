import django.db.models.manager
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Feed",
            fields=[
                ("name", models.CharField(max_length=255, primary_key=True, serialize=False)),
                ("tables", models.TextField()),
                ("last_batch", models.BigIntegerField()),
                ("token", models.CharField(max_length=32)),
                ("wanted", models.BooleanField()),
                ("paused", models.BooleanField()),
            ],
            options={
                "verbose_name": "Redis mirror",
                "verbose_name_plural": "Redis mirrors",
                "permissions": (
                    ("view_mirrors", "Can view the status of Redis mirrors"),
                    ("manage_mirrors", "Can check, repair and rebuild Redis mirrors"),
                ),
                "abstract": False,
                "default_permissions": (),
            },
            managers=[
                ("unlisted", django.db.models.manager.Manager()),
            ],
        ),
        migrations.CreateModel(
            name="Batch",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("feed", models.CharField(max_length=255)),
                ("number", models.BigIntegerField()),
                ("previous", models.CharField(max_length=32)),
                ("token", models.CharField(max_length=32)),
                ("row_keys", models.TextField(null=True)),
                ("sealed", models.BigIntegerField()),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(fields=("feed", "number"), name="redis_index_batch_number")
                ],
            },
            managers=[
                ("unlisted", django.db.models.manager.Manager()),
            ],
        ),
        migrations.CreateModel(
            name="Change",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("feed", models.CharField(max_length=255)),
                ("row_key", models.TextField(null=True)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "indexes": [models.Index(fields=["feed", "id"], name="redis_index_change_feed")],
            },
            managers=[
                ("unlisted", django.db.models.manager.Manager()),
            ],
        ),
    ]
