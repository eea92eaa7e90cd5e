"""The status page and the adviser's page under a project's own URLs."""

import json
from types import ModuleType

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpResponseRedirect
from django.urls import include, path

from django_redis_index.dashboard import dashboard_urls, jobs
from tests.apps.store.models import Product
from tests.support import child, child_environment, make_products, mirror_of
from tests.support.admin_site import list_only_products
from tests.support.judge import same

READS, WRITES = ("", "advice/", "job/?mirror=store.Product"), ("run/", "release/")
SETTINGS = """
from tests.settings import DATABASES, REDIS_INDEX, SECRET_KEY, STATIC_URL, TIME_ZONE, DEFAULT_AUTO_FIELD

DATABASES["default"]["ATOMIC_REQUESTS"] = True
INSTALLED_APPS = ["django_redis_index", "tests.apps.store"]
MIDDLEWARE = ["django_redis_index.middleware.ReadScopeMiddleware"]
TEMPLATES = [{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}]
ROOT_URLCONF, ALLOWED_HOSTS = "bare_urls", ["testserver"]
"""
URLS = """
from django.urls import include, path
from django_redis_index.dashboard import dashboard_urls

def is_operator(request):
    return request.headers.get("X-Role") == "operator"

urlpatterns = [path("redis/", include(dashboard_urls(may_view=is_operator, may_manage=is_operator)))]
"""
VISIT = """
    import json, threading
    from django.test import Client
    from django.utils.html import strip_tags

    client = Client(enforce_csrf_checks=True, headers={"X-Role": "operator"})

    def shown(response):
        return " ".join(strip_tags(response.text.replace("</", " </")).split())

    def press(url, **data):
        data["csrfmiddlewaretoken"] = client.cookies["csrftoken"].value
        target = client.post(url, data).url
        for thread in threading.enumerate():
            if thread.name.startswith("redis-index "):
                thread.join()
        return shown(client.get(target))

    seen = {
        "stranger": Client().get("/redis/").status_code,
        "first": shown(client.get("/redis/")),
        "no token": client.post("/redis/run/", {"job": "check", "mirror": "store.Product"}).status_code,
        **{job: press("/redis/run/", job=job, mirror="store.Product") for job in ("rebuild", "repair")},
        "progress": client.get("/redis/job/?mirror=store.Product").json(),
        "release": press("/redis/release/", shape="none"),
        "advice": shown(client.get("/redis/advice/")),
        "imported": [name for name in ("admin", "sessions") if f"django.contrib.{name}" in sys.modules],
    }
    print(json.dumps(seen))
"""


@pytest.fixture
def mount(settings, monkeypatch):
    def at(route="redis/", namespace=None, **checks):
        urls.urlpatterns.append(path(route, include(dashboard_urls(**checks), namespace)))

    list_only_products(monkeypatch)
    urls = settings.ROOT_URLCONF = ModuleType("urls")
    urls.urlpatterns = []
    return at


@pytest.mark.slow
def test_a_project_with_none_of_djangos_contrib_apps(tmp_path):
    make_products(12)
    (tmp_path / "bare_settings.py").write_text(SETTINGS)
    (tmp_path / "bare_urls.py").write_text(URLS)
    environment = child_environment() | {"DJANGO_SETTINGS_MODULE": "bare_settings"}
    environment["PYTHONPATH"] = f"{tmp_path}:{environment.get('PYTHONPATH', '')}".rstrip(":")
    seen = json.loads(child(VISIT, env=environment))
    assert (seen["stranger"], seen["no token"], seen["imported"]) == (403, 403, [])
    assert "store.Product Not built" in seen["first"]
    assert "Copied 12 rows to Redis. Rebuild, 0 minutes ago" in seen["rebuild"]
    assert "Checked 12 rows. No difference from SQL was found." in seen["repair"]
    assert (seen["progress"]["running"], seen["progress"]["done"]) == (False, 12)
    assert "not left to SQL any more" in seen["release"] and "any more" not in seen["advice"]
    assert len(same(Product.objects.order_by("pk"))) == 12


def test_no_page_is_open_for_lack_of_a_check():
    async def awaited(request):
        return False

    with pytest.raises(TypeError, match="may_view"):
        dashboard_urls()
    for check in (None, True, "is_staff", awaited):
        with pytest.raises(ImproperlyConfigured, match=r"as may_view\. Give it a function"):
            dashboard_urls(may_view=check)
    with pytest.raises(ImproperlyConfigured, match="as may_manage"):
        dashboard_urls(may_view=bool, may_manage=True)


def test_a_check_that_answers_with_a_redirect_opens_nothing(mount, client):
    mount(may_view=lambda request: HttpResponseRedirect("/login/"))
    with pytest.raises(ImproperlyConfigured, match=r"HttpResponseRedirect\. It must return True or False"):
        client.get("/redis/")


@pytest.mark.parametrize(
    ("may_view", "may_manage", "status"),
    [(False, lambda request: True, 403), (True, lambda request: False, 200), (True, None, 200)],
)
def test_the_buttons_need_both_checks(mount, client, may_view, may_manage, status):
    mount(may_view=lambda request: may_view, may_manage=may_manage)
    for page in READS:
        response = client.get(f"/redis/{page}")
        assert (response.status_code, 'method="post"' in response.text) == (status, False)
    for page in WRITES:
        assert client.post(f"/redis/{page}", {"job": "check", "mirror": "store.Product"}).status_code == 403
    assert jobs.latest(mirror_of(Product)) is None


def test_links_stay_within_their_mount_and_no_cache_keeps_a_page(mount, client):
    mount("<slug:team>/redis/", "teams", may_view=lambda request: True)
    mount("other/", may_view=lambda request: True)
    for root in ("/blue/redis/", "/other/"):
        response = client.get(root)
        assert f'href="{root}advice/"' in response.text
        assert f'href="{root}"' in client.get(f"{root}advice/").text
        assert "no-store" in response["Cache-Control"] and response["X-Frame-Options"] == "DENY"
