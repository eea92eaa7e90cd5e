"""The page cache with other people's middleware, permissions and tenants."""

# ruff: noqa: F811

import pytest
import sentry_sdk
from csp.constants import NONCE, SELF
from csp.decorators import csp_exempt, csp_update
from django.core import checks
from django.core.management import call_command
from django.http import HttpResponse
from django_multitenant.utils import set_current_tenant, unset_current_tenant
from rest_framework.response import Response
from rest_framework.views import APIView
from rest_framework_api_key.models import APIKey
from rest_framework_api_key.permissions import HasAPIKey

from tests.packages.catalog.models import Firm, Project
from tests.packages.test_tenants import run_project
from tests.support.pages import after_view, before_view, html, on_both_servers, outcome
from tests.support.pages import empty_site as site  # noqa: F401


@pytest.fixture
def csp(site, settings):
    settings.CONTENT_SECURITY_POLICY = {"DIRECTIVES": {"script-src": [SELF, NONCE]}}
    site.use(outer=["csp.middleware.CSPMiddleware"])


@pytest.fixture
def mirror(configure):
    def build(*labels):
        configure(MODELS={each: {} for each in labels}, MAX_LAG=600)
        call_command("redis_index_reindex", *labels, verbosity=0)

    return build


@on_both_servers
def test_django_csp_gives_each_hit_a_nonce_of_its_own(site, csp):
    site.serve(lambda request: html(request, "{{ request.csp_nonce }}"))
    hits = [site.faithful_hit(), site.get()]
    assert hits[0].text != hits[1].text
    assert all(f"'nonce-{each.text}'" in each["Content-Security-Policy"] for each in hits)


@pytest.mark.parametrize("decorator", [csp_exempt(), csp_update({"img-src": ["a.example"]})])
def test_django_csps_decorators_hold_for_a_hit(site, csp, decorator):
    site.serve(decorator(lambda request: HttpResponse()))
    assert site.faithful_hit().get("Content-Security-Policy") != "script-src 'self'"


@pytest.mark.parametrize("escape", ["escapejs", "urlencode"])
def test_an_escaped_nonce_of_django_csp_keeps_the_page_out(site, csp, escape):
    source = "{{ request.csp_nonce }} {{ request.csp_nonce|stringformat:'s'|ESCAPE }}"
    site.serve(lambda request: html(request, source.replace("ESCAPE", escape)))
    assert site.refusal() == "token"


@on_both_servers
@pytest.mark.parametrize("place", ["outer", "before"])
def test_htmx_gets_its_fragments_and_browsers_the_whole_page(site, place):
    site.use(**{place: ["django_htmx.middleware.HtmxMiddleware"]})
    site.serve(lambda request: HttpResponse(f"part {request.htmx.target}" if request.htmx else "whole"))
    site.keeps_apart({}, *({"headers": {"hx-request": "true", "hx-target": each}} for each in "ab"))


@on_both_servers
def test_an_api_key_in_a_header_of_its_own_opens_a_page_until_it_is_revoked(site, settings, mirror):
    class Guarded(APIView):
        permission_classes = (HasAPIKey,)

        def get(self, request):
            return Response("guarded")

    settings.API_KEY_CUSTOM_HEADER = "HTTP_X_API_KEY"
    row, key = APIKey.objects.create_key(name="partner")
    mirror("rest_framework_api_key.APIKey")
    site.serve(Guarded.as_view())
    responses = [site.get(headers={"x-api-key": key}) for _ in range(3)]
    assert [(each.status_code, outcome(each)) for each in responses][-1] == (200, "hit")
    assert [site.get(headers=each).status_code for each in ({}, {"x-api-key": key + "x"})] == [403, 403]
    APIKey.objects.filter(pk=row.pk).update(revoked=True)
    assert site.get(headers={"x-api-key": key}).status_code == 403


@pytest.mark.parametrize("place", ["outer", "before"])
def test_each_tenant_of_django_multitenant_has_its_own_page(site, mirror, place):
    def choose(request):
        set_current_tenant(Firm.objects.get(pk=request.headers["X-Firm"]))

    for pk in (1, 2):
        Project.objects.create(firm=Firm.objects.create(pk=pk), name=f"of {pk}")
    mirror("catalog.Firm", "catalog.Project")
    site.use(**{place: [before_view(choose), after_view(lambda *both: unset_current_tenant())]})
    site.serve(lambda request: HttpResponse([each.name for each in Project.objects.all()]))
    site.keeps_apart({"headers": {"x-firm": "1"}}, {"headers": {"x-firm": "2"}})


STORY = """
from django.conf import settings
from django.core.management import call_command
from django.db import connection
from django.db.models import QuerySet
from django.http import HttpResponse
from django.test import Client as Browser, override_settings
from django.urls import path
from tests.apps.store.models import Product

FIRST, LAST = (f"django_redis_index.middleware.{each}Middleware" for each in ("ReadScope", "PageCache"))
urlpatterns = [path("", lambda request: HttpResponse(QuerySet(Product).get(pk=1).sku))]
%s

def by_header(get_response):
    def middleware(request):
        with inside(request.headers["X-Tenant"]):
            return get_response(request)
    return middleware

def visits(name, header):
    found = [Browser().get("/", headers={header: name}) for _ in range(4)]
    assert "; hit" in found[-1]["Cache-Status"], (settings.MIDDLEWARE, found[-1]["Cache-Status"])
    return {each.text for each in found}

def rename(name, sku):
    with inside(name):
        Product.objects.update_or_create(pk=1, defaults={"sku": sku})

for name in NAMES:
    rename(name, name)
    with inside(name):
        call_command("redis_index_reindex", verbosity=0)
options = {"PATHS": {"*": {"cache": 600}}, "MAX_LAG": 600}
for at, (listed, header) in enumerate(
    [(["__main__.by_header", FIRST], "x-tenant"), ([FIRST, "__main__.by_header"], "x-tenant"), *OWN]
):
    with override_settings(
        MIDDLEWARE=[*listed, LAST],
        ROOT_URLCONF="__main__",
        ALLOWED_HOSTS=["*"],
        REDIS_INDEX=settings.REDIS_INDEX | options | {"RELEASE": str(at)},
    ):
        assert [visits(name, header) for name in NAMES] == [{"north"}, {"south"}]
        rename("south", "new")
        assert [visits(name, header) for name in NAMES] == [{"north"}, {"new"}]
        rename("south", "south")
"""

TENANTS = """
from django_tenants.utils import schema_context as inside
from tests.packages.tenants.models import Client, Domain

NAMES, OWN = ["north", "south"], [(["django_tenants.middleware.main.TenantMainMiddleware", FIRST], "host")]
call_command("makemigrations", "store", "tenants", verbosity=0)
call_command("migrate_schemas", shared=True, verbosity=0)
for name in NAMES:
    (tenant := Client(schema_name=name)).save(verbosity=0)
    Domain.objects.create(domain=name, tenant=tenant)
"""

SCHEMAS = """
from tests.packages.schemas.models import Tenant

NAMES, OWN = ["north", "south"], []
inside = lambda name: Tenant(schema_name=name)
call_command("makemigrations", "store", "schemas", verbosity=0)
call_command("migrate", schemas=["public"], verbosity=0)
for name in NAMES:
    Tenant(schema_name=name).save(verbosity=0)
"""


@pytest.mark.parametrize("project", ["tenants", "schemas"])
def test_each_schema_has_its_own_page_however_it_was_chosen(scratch, tmp_path, project):
    run_project(scratch, tmp_path, project, STORY % {"tenants": TENANTS, "schemas": SCHEMAS}[project])


def test_a_page_that_shows_sentrys_trace_is_not_stored(site):
    """Sentry takes the trace from the request before any middleware runs."""

    def traced(get_response):
        def middleware(request):
            with sentry_sdk.isolation_scope():
                sentry_sdk.continue_trace({name.lower(): each for name, each in request.headers.items()})
                return get_response(request)

        return middleware

    site.use(before=[traced])
    site.serve(lambda request: HttpResponse(sentry_sdk.get_current_scope().trace_propagation_meta()))
    headers = {"sentry-trace": f"{'ab' * 16}-{'cd' * 8}-1", "baggage": "sentry-user_id=ruth"}
    assert "ab" * 16 in site.get(headers=headers).text
    assert site.refusal(headers=headers) == "inputs"
    site.serve(lambda request: HttpResponse())
    site.store(headers=headers)


def test_a_check_tells_of_a_package_that_keeps_rows_in_djangos_cache(site, settings):
    def warned():
        return [
            each.msg.split()[0] for each in checks.run_checks(tags=["caches"]) if each.id.endswith("W025")
        ]

    settings.INSTALLED_APPS = [*settings.INSTALLED_APPS, "parler", "waffle"]
    assert warned() == ["django-parler", "django-waffle"]
    settings.CACHES = settings.CACHES | {"none": {"BACKEND": "django.core.cache.backends.dummy.DummyCache"}}
    settings.PARLER_ENABLE_CACHING, settings.WAFFLE_CACHE_NAME = False, "none"
    assert warned() == []
