from django.db import connection
from django.db.models import Avg
from django.http import HttpResponse
from django.urls import path
from outside.models import Banner, Reading, Town, Visit

from django_redis_index import read_scope  # noqa: F401
from shop.models import Article, Post, Product, Review, Tag


def keys(rows):
    return [each.pk for each in rows]


def tags():
    return [Tag.objects.get(pk=pk).pk for pk in (1, 2, 3)]


def large(request, n):
    return keys(Product.objects.filter(colour=n).order_by("-price", "-pk")[:20])


def unmirrored(request, n):
    return Town.objects.filter(people__gt=n).count()


def unwatched(request, n):
    return Reading.objects.aggregate(Avg("value"))


def searched(request, n):
    return keys(Article.objects.filter(sku__icontains=f"S-{n}23-").order_by("pk"))


def unsliced(request, n):
    return keys(Review.objects.filter(stars__gte=-n).order_by("stars", "pk"))[:5]


def tied(request, n):
    return [each.stars for each in Review.objects.filter(stars=n % 5).order_by("stars")[:5]]


def repeated(request, n):
    return sorted(set(Post.objects.filter(tags__in=[1, n + 2]).values_list("pk", flat=True)[:900]))


def indexed(request, n):
    return Review.objects.filter(stars=n).count()


def unknown_sql(request, n):
    connection.cursor().execute("PRAGMA user_version = 1")
    return tags()


def many_writes(request, n):
    return [Visit.objects.create() and Tag.objects.get(pk=1).pk for _ in range(8)]


def found_or_made(request, n):
    return Tag.objects.get_or_create(pk=1)[0].pk


def collect(request, n):
    return tags()


def session(request, n):
    return request.session["seen"]


def login(request, n):
    request.session["seen"] = 1


def banner(request, n):
    return Banner.objects.get(pk=1).text


def with_cookie(request, n):
    response = HttpResponse(tags())
    response.set_cookie("seen", "1")
    return response


def _view(function):
    def view(request, n):
        result = function(request, n)
        return result if isinstance(result, HttpResponse) else HttpResponse(repr(result))

    return view


READS = [large, unmirrored, unwatched, searched, unsliced, tied, repeated, indexed]
READS += [unknown_sql, many_writes, found_or_made, collect, session]
urlpatterns = [path(f"{each.__name__}/<int:n>", _view(each)) for each in [*READS, login]]
urlpatterns += [path(f"page/{each.__name__}/<int:n>", _view(each)) for each in (banner, with_cookie)]
