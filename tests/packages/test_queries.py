"""Packages that write SQL of their own: django-cte, django-tree-queries and django-multitenant."""

import pytest
from django.db.models import Count, Sum
from django_cte import CTE, with_cte
from django_multitenant.utils import set_current_tenant, unset_current_tenant

from django_redis_index.testing import redis_away
from tests.apps.press.models import Book
from tests.packages.catalog.models import Firm, Project, Task, Topic
from tests.support import outside
from tests.support.aliases import alias
from tests.support.press import elsewhere, in_scope, mirrored

pytestmark = pytest.mark.small_tables
SERVED = {"indexes", "memory", "remembered"}


@pytest.fixture
def catalog(configure):
    configure(MODELS={"catalog.*": {}}, MAX_LAG=600)
    with mirrored("catalog"):
        yield


def with_totals():
    totals = CTE(Book.objects.values("publisher_id").annotate(total=Sum("pages")))
    joined = totals.join(Book, publisher_id=totals.col.publisher_id).annotate(total=totals.col.total)
    return with_cte(totals, select=joined).order_by("pk")


def selected_from():
    thick = CTE(Book.objects.filter(pages__gt=200))
    return with_cte(thick, select=thick).order_by("pk")


@pytest.mark.parametrize("rows", [with_totals, selected_from])
@pytest.mark.parametrize("read", [list, lambda rows: rows.count(), lambda rows: rows[1:].exists()])
def test_cte(press, rows, read):
    found = [check(lambda: read(rows())) for check in (in_scope, in_scope, elsewhere)]
    assert found == [{"unsupported"}, {"memory"}, {"remembered"}]
    redis_away()(in_scope)(lambda: read(rows()))
    Book.objects.filter(pk__lt=5).delete()
    assert in_scope(lambda: read(rows())) == {"unsupported"}
    assert in_scope(Book.objects.count) == {"indexes"}


def test_tree_queries(catalog):
    root = Topic.objects.create(name="root")
    leaf = Topic.objects.create(name="leaf", parent=Topic.objects.create(name="branch", parent=root))
    reads = (
        lambda: list(Topic.objects.with_tree_fields()),
        lambda: list(leaf.ancestors()),
        lambda: root.descendants().count(),
        lambda: root.descendants().aggregate(Count("pk")),
    )
    for _ in range(2):
        for read in reads:
            assert [in_scope(read), in_scope(read), elsewhere(read)] == [
                {"unsupported"},
                {"memory"},
                {"remembered"},
            ]
        Topic.objects.create(name="twig", parent=leaf)
    assert in_scope(lambda: Topic.objects.get(name="leaf").parent) & SERVED
    for read in reads:
        assert "indexes" in elsewhere(lambda read=read: (read(), Topic.objects.get(pk=leaf.pk)))


@pytest.fixture
def firms(catalog):
    found = [Firm.objects.create() for _ in range(2)]
    for firm in found:
        Task.objects.create(firm=firm, project=Project.objects.create(firm=firm, name=f"of {firm.pk}"))
    yield found
    unset_current_tenant()


def test_multitenant_gives_each_tenant_its_own_rows(firms):
    for firm in firms * 2:
        set_current_tenant(firm)
        assert in_scope(lambda: [each.project.name for each in Task.objects.all()]) <= SERVED
        assert [each.name for each in Project.objects.all()] == [f"of {firm.pk}"]


def test_multitenant_joins_no_row_of_another_tenant(firms):
    outside("UPDATE catalog_task SET project_id = (SELECT min(id) FROM catalog_project)")
    Task.objects.update(firm=firms[1])
    set_current_tenant(firms[1])
    for rows in (
        Task.objects.select_related("project").order_by("pk"),
        Task.objects.order_by("project__name", "pk").values_list("pk", "project__name"),
        Task.objects.filter(project__name__isnull=True).order_by("pk"),
    ):
        for check in (in_scope, in_scope, elsewhere):
            assert "indexes" not in check(lambda rows=rows: list(rows.all()))
    assert [each.project for each in Task.objects.select_related("project")] == [None, None]


@pytest.mark.parametrize(
    "engine", ["django_multitenant.backends.postgresql", "django_prometheus.db.backends.postgresql"]
)
def test_a_backend_that_we_have_studied_is_served(press, engine):
    with alias("studied", ENGINE=engine, TEST={"MIRROR": "default"}):
        assert in_scope(Book.objects.using("studied").count) == {"indexes"}
