from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("booking", "0001_initial")]

    operations = [
        migrations.AddField(
            model_name="booking", name="page_token", field=models.UUIDField(editable=False, null=True)
        )
    ]
