"""pretalx: a conference's proposals, reviews and schedule, with django-scopes and translated fields."""

import os
from importlib import import_module

from tests.sites.applications import NO_CACHE, in_turn

REQUIREMENTS = ["pretalx==2026.2.1", "faker", "freezegun", "psycopg[binary]"]
DATABASE = "postgresql"
PAGES = 150
_API = [
    "",
    "submissions/?expand=speakers,track",
    "speakers/",
    "slots/",
    "schedules/",
    "reviews/",
    "rooms/",
    "tracks/",
]
START = {
    "anonymous": [
        *(
            f"/democon/{path}"
            for path in ("", "talk/", "speaker/", "schedule/nojs", "schedule/export/schedule.xml")
        ),
        "/api/events/democon/submissions/",
    ],
    "speaker": ["/democon/me/", "/democon/me/submissions/"],
    "admin": [
        "/orga/event/",
        "/orga/event/democon/",
        "/orga/event/democon/submissions/",
        "/orga/admin/users/",
    ],
    "api": [f"/api/events/democon/{path}" for path in _API],
}
OUTSIDE_EDIT = "UPDATE submission_submission SET title = '{text}' WHERE id % 3 = 0"
OPEN_ORDERS = {"/orga/event/democon/reviews/assign/": "Submission has no ordering, and fills a JSON object."}
AVOIDED = [
    "/schedule/export/download",  # a ZIP file, which has the time of its making in compressed text
    r"/talk/\w+/feedback/",  # picks one of several phrases at random
]
_TOKEN = "0123456789abcdef" * 4


def settings(folder, database, cache_url):
    os.environ |= {
        "PRETALX_DATA_DIR": str(folder),
        "PRETALX_DB_TYPE": "postgresql",
        "PRETALX_SITE_URL": "http://testserver",
        "PRETALX_NO_INITIAL_LOG": "1",
    }
    own = vars(import_module("pretalx.settings"))
    return own | {
        "DATABASES": {"default": database},
        "CACHES": NO_CACHE,
        "SESSION_ENGINE": "django.contrib.sessions.backends.db",
        # With these two, pages need no built static files.
        "STORAGES": own["STORAGES"]
        | {"staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"}},
        "VITE_DEV_MODE": True,
    }


def fill():
    from django.core.management import call_command
    from pretalx.common.models.settings import GlobalSettings
    from pretalx.person.models import User, auth_token

    GlobalSettings().settings.update_check_enabled = False
    admin = User.objects.create(email="admin@example.com", name="Admin", is_administrator=True)
    call_command("create_test_event", seed="1")
    endpoints = dict.fromkeys(auth_token.ENDPOINTS, auth_token.WRITE_PERMISSIONS)
    admin.api_tokens.create(name="Test", token=_TOKEN, all_events=True, endpoints=endpoints)


def _talks():
    from django_scopes import scopes_disabled
    from pretalx.submission.models import Submission

    with scopes_disabled():
        return list(Submission.objects.filter(state="confirmed").order_by("pk"))


def visitors(browser):
    from django_scopes import scopes_disabled
    from pretalx.person.models import User

    with scopes_disabled():
        speaker = _talks()[0].speakers.first().user
    return {
        "speaker": browser(speaker),
        "admin": browser(User.objects.get(email="admin@example.com")),
        "api": browser(headers={"Authorization": f"Token {_TOKEN}"}),
    }


def edit_with_site(visitors, text):
    first, second, *_ = _talks()
    visitors["admin"].submit(f"/orga/event/democon/submissions/{first.code}/", title=text, abstract=text)
    visitors["api"].send("patch", f"/api/events/democon/submissions/{second.code}/", title=text)
    visitors["api"].send("post", "/api/events/democon/tracks/", name=text, color="#336699")


def edit_with_orm(text):
    from django_scopes import scope
    from pretalx.schedule.domain.release import freeze_schedule

    talks = _talks()
    event = talks[0].event
    with scope(event=event):
        event.submissions.filter(pk__in=[talk.pk for talk in talks[::4]]).update(title=text)
        event.wip_schedule.talks.filter(submission=talks[1]).delete()
        freeze_schedule(event.wip_schedule, "v2.0", notify_speakers=False)


def edit_row(number):
    from django_scopes import scopes_disabled
    from pretalx.submission.models import Submission

    with scopes_disabled():
        submission = in_turn(Submission.objects.all(), number)
        submission.abstract = f"{submission.abstract} Edited."
        submission.save()
