"""Gives the development database a row and a mirror."""

import django
from django.apps import apps
from django.core.management import call_command

django.setup()
call_command("migrate", run_syncdb=True)
apps.get_model("library.Book").objects.create(title="development")
call_command("reindex")
