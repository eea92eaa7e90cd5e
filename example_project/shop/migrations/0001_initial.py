from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Product",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("sku", models.SlugField(unique=True, verbose_name="SKU")),
                ("name", models.CharField(max_length=100)),
                (
                    "category",
                    models.CharField(
                        choices=[
                            ("bags", "Bags"),
                            ("boots", "Boots"),
                            ("coats", "Coats"),
                            ("gloves", "Gloves"),
                            ("hats", "Hats"),
                            ("scarves", "Scarves"),
                            ("shirts", "Shirts"),
                            ("socks", "Socks"),
                        ],
                        max_length=20,
                    ),
                ),
                (
                    "color",
                    models.CharField(
                        choices=[
                            ("black", "Black"),
                            ("blue", "Blue"),
                            ("brown", "Brown"),
                            ("green", "Green"),
                            ("grey", "Grey"),
                            ("red", "Red"),
                            ("white", "White"),
                        ],
                        max_length=20,
                    ),
                ),
                ("price", models.DecimalField(decimal_places=2, max_digits=8)),
                ("published", models.BooleanField(default=True)),
            ],
        ),
    ]
