"""A streamed response keeps the scope that its view had."""

from io import BytesIO

import pytest
from asgiref.sync import async_to_sync
from django.http import FileResponse, StreamingHttpResponse
from django.test import AsyncClient, Client
from django.urls import path

from django_redis_index import read_scope, sql_only
from django_redis_index.middleware import ReadScopeMiddleware
from tests.apps.press.models import Book, Pass
from tests.support import outside
from tests.support.press import listening

pytestmark = pytest.mark.usefixtures("press", "scope_clock")


def title(pk=1):
    return Book.objects.get(pk=pk).title


def titles():
    yield title(1)
    yield title(2)


async def async_titles():
    for pk in (1, 2):
        yield (await Book.objects.aget(pk=pk)).title


def partly_by_sql():
    with sql_only():
        yield title(1)
        yield title(2)
    yield title(3)


def streaming(chunks):
    return lambda request: StreamingHttpResponse(chunks())


def counting(request):
    outside("UPDATE press_book SET title = 'changed' WHERE id = 1")
    Pass.objects.create(token="a visit")
    return StreamingHttpResponse(titles())


urlpatterns = [
    path("sync", streaming(titles)),
    path("async", streaming(async_titles)),
    path("partly", streaming(partly_by_sql)),
    path("sql-only", sql_only()(streaming(titles))),
    path("counting", counting),
]


@pytest.fixture(autouse=True)
def site(settings):
    settings.ROOT_URLCONF = __name__
    settings.MIDDLEWARE = ["django_redis_index.middleware.ReadScopeMiddleware"]


def wsgi(url):
    return b"".join(Client().get(url))


@async_to_sync
async def asgi(url):
    return b"".join([chunk async for chunk in await AsyncClient().get(url)])


@pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume")
@pytest.mark.parametrize("get", [wsgi, asgi], ids=["wsgi", "asgi"])
@pytest.mark.parametrize(
    ("url", "body", "served"),
    [
        ("/sync", b"book 1book 2", 2),
        ("/async", b"book 1book 2", 2),
        ("/partly", b"book 1book 2book 3", 1),
        ("/sql-only", b"book 1book 2", 0),
        ("/counting", b"changedbook 2", 2),
    ],
)
def test_its_reads_are_served_as_the_views_would_be(get, url, body, served):
    with listening() as sources:
        assert get(url) == body
    assert sources == ["indexes"] * served


def test_whoever_takes_the_chunks_is_outside_the_scope_and_each_chunk_sees_their_commits():
    def twice():
        yield title()
        yield title()

    chunks = iter(read_scope()(streaming(twice))(None))
    with listening() as sources:
        assert (next(chunks), title()) == (b"book 1", "book 1")
        Book.objects.filter(pk=1).update(title="changed")
        assert (next(chunks), title()) == (b"changed", "changed")
    assert sources == ["indexes"] * 2


def test_a_post_and_a_path_that_is_left_alone_stream_from_sql(configure):
    configure(PATHS={"/partly": None})
    with listening() as sources:
        b"".join(Client().post("/sync")), wsgi("/partly")
    assert sources == []


def test_a_stream_that_is_abandoned_is_closed(rf):
    ended = []

    def chunks():
        try:
            yield from titles()
        finally:
            ended.append(True)

    response = ReadScopeMiddleware(streaming(chunks))(rf.get("/"))
    next(iter(response)), response.close()
    with listening() as sources:
        title()
    assert (ended, sources) == ([True], [])


def test_a_file_can_still_be_sent_by_the_server(rf):
    file = BytesIO(b"text")
    assert ReadScopeMiddleware(lambda request: FileResponse(file))(rf.get("/")).file_to_stream is file
