from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Flight",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "code",
                    models.CharField(
                        help_text="Carrier, number, origin and local time.", max_length=32, unique=True
                    ),
                ),
                ("carrier", models.CharField(max_length=2)),
                ("number", models.IntegerField()),
                ("tailnum", models.CharField(blank=True, max_length=6)),
                ("origin", models.CharField(max_length=3)),
                ("dest", models.CharField(max_length=3)),
                ("scheduled", models.DateTimeField()),
                (
                    "dep_delay",
                    models.IntegerField(blank=True, help_text="Minutes. Empty if cancelled.", null=True),
                ),
                ("arr_delay", models.IntegerField(blank=True, help_text="Minutes.", null=True)),
                ("air_time", models.IntegerField(blank=True, help_text="Minutes.", null=True)),
                ("distance", models.IntegerField(help_text="Miles.")),
            ],
            options={
                "indexes": [
                    models.Index(fields=["carrier"], name="flights_carrier"),
                    models.Index(fields=["origin"], name="flights_origin"),
                    models.Index(fields=["dest", "scheduled", "id"], name="flights_dest_scheduled"),
                    models.Index(fields=["dep_delay", "id"], name="flights_dep_delay"),
                    models.Index(fields=["dest"], name="flights_dest"),
                ],
            },
        ),
    ]
