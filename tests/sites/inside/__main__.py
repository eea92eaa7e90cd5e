"""The site's manage.py, with three more commands: `serve`, `fill` and `edit TEXT`."""

import os
import sys
from pathlib import Path

import django
from django.apps import apps
from django.core.management import execute_from_command_line

from tests.sites.inside import application, site


def keep_to_own_servers(event, arguments):
    """An application that calls home, or a default port, fails the job even if it swallows the error."""
    if event == "socket.connect":
        address = arguments[1][:2]
    elif event == "socket.getaddrinfo":
        address = arguments[:2]
    else:
        return
    if address not in {("127.0.0.1", site.redis), ("127.0.0.1", site.database["PORT"])}:
        message = f"The site tried to reach {address}. Switch that off in its settings."
        with Path(site.folder, "errors.log").open("a") as log:
            print(message, file=log)
        raise PermissionError(message)


def main(command, *arguments):
    sys.addaudithook(keep_to_own_servers)
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.sites.inside.settings"
    if command == "serve":
        # Applications print, so the answers get a descriptor of their own.
        answers = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)
        django.setup()
        from tests.sites.inside.server import serve

        serve(sys.stdin.buffer, answers)
    elif command == "fill":
        django.setup()
        # A process without the app would label its permissions differently in the admin's lists.
        apps.get_model("contenttypes.ContentType").objects.filter(app_label="django_redis_index").delete()
        application.fill()
    elif command == "edit":
        django.setup()
        application.edit_with_orm(*arguments)
    else:
        execute_from_command_line(["manage.py", command, *arguments])


main(*sys.argv[1:])
