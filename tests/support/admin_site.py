"""An admin site with its URLs, and what the admin's tests share."""

import threading
from contextlib import contextmanager

from django.contrib import admin
from django.contrib.auth.models import Permission, User
from django.test import Client
from django.urls import include, path
from django.utils.html import strip_tags

from django_redis_index.admin import RedisIndexAdminMixin, register_status_page
from django_redis_index.dashboard import dashboard_urls, jobs, mirror_list
from tests.apps.kinds.models import Grouped, Listed, LoudNote, Note
from tests.apps.store.models import Product
from tests.support import mirror_of, redis_client

PRODUCTS = "/admin/store/product/"
STATUS = "/admin/django_redis_index/feed/"


class PlainAdmin(RedisIndexAdminMixin, admin.ModelAdmin):
    pass


class ProductAdmin(PlainAdmin):
    actions = ["restock"]
    exclude = ["stock"]
    list_filter = ["color", "tags"]
    list_per_page = 10

    def restock(self, request, queryset):
        queryset.update(stock=100)


site = admin.AdminSite(name="staff")
site.register(Product, ProductAdmin)
site.register([Grouped, Listed, LoudNote, Note], PlainAdmin)
register_status_page(site)

bare = admin.AdminSite(name="bare")  # without the status page
bare.register(Product, ProductAdmin)

_own = dashboard_urls(may_view=lambda request: request.user.is_staff, may_manage=lambda request: True)

urlpatterns = [
    path("admin/", site.urls),
    path("bare/", bare.urls),
    path("default/", admin.site.urls),
    path("redis/", include(_own)),
]


def open_site(settings):
    """Serve these URLs during the test. Returns a superuser's client."""
    settings.ROOT_URLCONF = __name__
    client = Client()
    client.force_login(User.objects.create_superuser("admin", password="password"))
    return client


def list_only_products(monkeypatch):
    """The test apps have dozens of mirrors, and asking after them all for each page would take long."""
    chosen = mirror_list._chosen
    monkeypatch.setattr(
        mirror_list, "_chosen", lambda request: [e for e in chosen(request) if e[0].model is Product]
    )


def staff(*permissions, username="staff", **options):
    """A client that is logged in with just these permissions."""
    user = User.objects.create_user(username, is_staff=True)
    user.user_permissions.set([Permission.objects.get(codename=name) for name in permissions])
    client = Client(**options)
    client.force_login(user)
    return client


def text(response):
    assert response.status_code == 200
    return " ".join(strip_tags(response.text.replace("</t", " </t")).split())


def act(client, action, rows, url=PRODUCTS, **data):
    """Run an action on these rows. Returns the messages, as (level, text)."""
    data |= {"action": action, "index": 0, "_selected_action": [each.pk for each in rows]}
    response = client.post(url, data, follow=True)
    return [(each.level_tag, str(each)) for each in response.context["messages"]]


def run(client, job, mirror="store.Product", query="", **data):
    return client.post(f"{STATUS}run/{query}", {"job": job, "mirror": mirror, **data}, follow=True)


def spoil(row, old, new, using="default"):
    """Change the row's copy in Redis, behind the mirror's back. None as `new` removes it."""
    mirror = mirror_of(type(row), using)
    name = mirror.layout.name((row.pk,))
    with redis_client() as client:
        (key,) = [each.rows for each in mirror.store.live if client.hexists(each.rows, name)]
        stored = client.hget(key, name).decode()
        assert old in stored
        client.hdel(key, name) if new is None else client.hset(key, name, stored.replace(old, new))


def wait_for_jobs():
    for thread in threading.enumerate():
        if thread.name.startswith("redis-index "):
            thread.join(60)
            assert not thread.is_alive()


@contextmanager
def jobs_held(monkeypatch):
    """Jobs wait at their first report of progress until the block ends. Yields an event that says so."""
    arrived, released, progress = threading.Event(), threading.Event(), jobs._Runner._progress

    def held(runner, done):
        progress(runner, done)
        arrived.set()
        while not (released.wait(0.01) or runner.stopping.is_set()):
            pass
        progress(runner, done)

    monkeypatch.setattr(jobs._Runner, "_progress", held)
    try:
        yield arrived
    finally:
        released.set()
        wait_for_jobs()
