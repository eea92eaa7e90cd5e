"""`PATHS` chooses the requests that get a scope, and those whose pages are cached."""

import pytest
from django.test import Client

from tests.support.pages import FIRST, title_of_first_book
from tests.support.press import listening

PATHS = {
    "/news/today/": {"cache": 10},
    "/news/today/*": {"cache": 20},
    "*": {"cache": 30},
    "/news/*": {"cache": 40},
    "*/news/": {"cache": 50},
    "/plain/*": {},
    "/graphql/": {"post": True},
    "/admin/*": None,
}


@pytest.fixture
def chosen(site, configure):
    configure(PATHS=PATHS)
    site.serve(title_of_first_book)


@pytest.mark.parametrize(
    ("url", "seconds"),
    [("/news/today/", 10), ("/news/today/1", 20), ("/NEWS/1", 30), ("/news/1?a=b", 40), ("/news/", 50)],
)
def test_the_most_specific_pattern_wins_and_of_equals_the_last(site, chosen, url, seconds):
    assert site.store(url)["Cache-Status"].endswith(f"ttl={seconds - 1}")


@pytest.mark.parametrize(
    ("method", "url", "scoped"),
    [
        ("get", "/plain/", True),
        ("head", "/", True),
        ("get", "/admin/", False),
        ("post", "/", False),
        ("post", "/graphql/", True),
        ("put", "/graphql/", False),
    ],
)
def test_which_requests_get_a_scope_and_no_page_cache(chosen, method, url, scoped):
    with listening() as sources:
        response = getattr(Client(), method)(url)
    assert (sources, response.get("Cache-Status")) == (["indexes"] * scoped, None)


def test_a_pattern_is_for_the_path_below_the_script_name(site, chosen):
    assert "Cache-Status" not in site.get("/admin/", SCRIPT_NAME="/app")


@pytest.mark.parametrize("changes", [{"ENABLED": False}, {"PAGE_BYTES": 0}, {"PATHS": {"*": 5}}, {}])
def test_a_page_cache_that_is_off_leaves_responses_alone(
    site, chosen, configure, settings, boundary, changes
):
    configure(**changes)
    if not changes:
        settings.MIDDLEWARE = [FIRST]
    response = site.get()
    assert (response.text, response.get("Cache-Status")) == ("book 1", None)
