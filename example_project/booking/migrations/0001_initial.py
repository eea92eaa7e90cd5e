import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Therapist",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=100)),
            ],
        ),
        migrations.CreateModel(
            name="Booking",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("date", models.DateField()),
                (
                    "hour",
                    models.PositiveSmallIntegerField(
                        choices=[
                            (8, "08:00"),
                            (9, "09:00"),
                            (10, "10:00"),
                            (11, "11:00"),
                            (12, "12:00"),
                            (13, "13:00"),
                            (14, "14:00"),
                            (15, "15:00"),
                            (16, "16:00"),
                            (17, "17:00"),
                            (18, "18:00"),
                        ]
                    ),
                ),
                ("postcode", models.PositiveIntegerField()),
                (
                    "therapist",
                    models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="booking.therapist"),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("therapist", "date", "hour"), name="one_at_a_time")
                ],
            },
        ),
    ]
