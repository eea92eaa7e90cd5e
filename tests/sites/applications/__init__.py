"""One module for each application. It imports that only inside its functions, which run in its environment.

REQUIREMENTS, DATABASE    what to install, and "postgresql" or "mariadb"
OTHER_DATABASE            if it runs on both: the other
PAGES, START              the size of the first crawl, and each visitor's start pages, which must give 200
OUTSIDE_EDIT              SQL that puts {text} on a start page, as each other edit must too
OPEN_ORDERS               if any: patterns of URLs whose SQL leaves an order open, each with the cause
AVOIDED                   if any: patterns of URLs that have no one right answer, each with a comment on why
CLOCKS                    if any: patterns of what its pages take from the clock, which a cached page keeps
URLS                      for `project()`: the modules to include, by prefix
settings(folder, database, cache_url)
fill()                    makes the data
visitors(browser)         those who are logged in, by name
edit_with_site(visitors, text), edit_with_orm(text)
edit_row(number)          saves one row of its main content, another for each number
"""

from importlib import import_module
from pkgutil import iter_modules

NAMES = [module.name for module in iter_modules(__path__)]
NO_CACHE = {"default": {"BACKEND": "django.core.cache.backends.dummy.DummyCache"}}
_WORDS = "amber Birch cedar delta Émile fjord gamma harbour Indigo juniper krone lärche meadow".split()  # noqa: SIM905


def load(name):
    return import_module(f"{__name__}.{name}")


def words(number, count=3):
    """Some text that depends only on the number."""
    return " ".join(_WORDS[(number // (place + 1) + place * 5) % len(_WORDS)] for place in range(count))


def in_turn(rows, number):
    """One row of the queryset. The numbers go through them all, and then begin again."""
    return rows.order_by("pk")[number % rows.count()]


def project(folder, database, apps, middleware=(), context_processors=(), **settings):
    """The settings of a new project, for an application that brings none."""
    contrib = ["admin", "auth", "contenttypes", "humanize", "messages", "sessions", "sites", "staticfiles"]
    processors = [
        "django.template.context_processors.request",
        "django.template.context_processors.i18n",
        "django.contrib.auth.context_processors.auth",
        "django.contrib.messages.context_processors.messages",
        *context_processors,
    ]
    return {
        "INSTALLED_APPS": [*(f"django.contrib.{name}" for name in contrib), *apps],
        "MIDDLEWARE": [
            "django.contrib.sessions.middleware.SessionMiddleware",
            "django.middleware.locale.LocaleMiddleware",
            "django.middleware.common.CommonMiddleware",
            "django.middleware.csrf.CsrfViewMiddleware",
            "django.contrib.auth.middleware.AuthenticationMiddleware",
            "django.contrib.messages.middleware.MessageMiddleware",
            *middleware,
        ],
        "TEMPLATES": [
            {
                "BACKEND": "django.template.backends.django.DjangoTemplates",
                "DIRS": [folder / "templates"],
                "APP_DIRS": True,
                "OPTIONS": {"context_processors": processors},
            }
        ],
        "DATABASES": {"default": database},
        "CACHES": NO_CACHE,
        "ROOT_URLCONF": "tests.sites.inside.urls",
        "SITE_ID": 1,
        "STATIC_URL": "/static/",
        "MEDIA_URL": "/media/",
        "MEDIA_ROOT": folder / "media",
        **settings,
    }


def create_users(count, **fields):
    """A superuser called "admin", and then "user1" and so on."""
    from django.contrib.auth.models import User

    admin = User.objects.create_superuser("admin", "admin@example.com")
    others = [User.objects.create_user(f"user{n}", f"user{n}@example.com", **fields) for n in range(1, count)]
    return [admin, *others]


def admin_and_member(browser):
    from django.contrib.auth.models import User

    return {
        name: browser(User.objects.get(username=user))
        for name, user in [("admin", "admin"), ("member", "user1")]
    }
