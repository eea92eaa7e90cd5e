"""Django's views, django-filter and Django REST framework run unchanged, with no SQL."""

import django_filters
import pytest
from django.core.paginator import Paginator
from django.http import Http404
from django.shortcuts import get_object_or_404
from django.views.generic import ListView
from rest_framework import filters, generics, pagination, serializers
from rest_framework.test import APIRequestFactory

from tests.apps.store.models import Product
from tests.support import build, make_products


@pytest.fixture
def compare(reads, django_assert_num_queries):
    """Gives `use` a plain queryset and then a Redis one."""
    make_products(60)
    build(Product)

    def run(use):
        expected = use(Product.objects.all())
        reads.clear()
        with django_assert_num_queries(0):
            assert use(Product.objects.redis_filter()) == expected
        assert set(reads) == {"redis"}
        return expected

    return run


def test_paginator(compare):
    def use(queryset):
        paginator = Paginator(queryset.filter(price__gt=2).order_by("price", "pk"), 7, orphans=2)
        return paginator.count, [list(page) for page in paginator]

    assert compare(use)[0] > 14


def test_list_view_sees_writes_between_requests(compare, rf):
    def use(queryset):
        view = ListView.as_view(
            queryset=queryset, ordering=["-price", "-pk"], paginate_by=5, allow_empty=False
        )
        return list(view(rf.get("/?page=2")).context_data["object_list"])

    before = compare(use)
    Product.objects.create(sku="dearest", price=1000)
    assert compare(use)[1:] == before[:-1]


def test_get_object_or_404(compare):
    def use(queryset):
        with pytest.raises(Http404):
            get_object_or_404(queryset, sku="none")
        return get_object_or_404(queryset, sku="A-3")

    assert compare(use).sku == "A-3"


class ProductFilter(django_filters.FilterSet):
    color = django_filters.MultipleChoiceFilter(choices=[("red", "red"), ("brown", "brown")])
    price = django_filters.RangeFilter()
    order = django_filters.OrderingFilter(fields=["price", "id"])

    class Meta:
        model = Product
        fields = ["sku"]


def test_django_filter(compare, rf):
    query = rf.get("/?color=red&color=brown&price_min=2&price_max=8.5&order=-price,-id").GET
    assert compare(lambda queryset: list(ProductFilter(query, queryset).qs[:10]))


class ProductSerializer(serializers.ModelSerializer):
    class Meta:
        model = Product
        exclude = ["tags"]


@pytest.mark.parametrize(
    "kind", [pagination.PageNumberPagination, pagination.LimitOffsetPagination, pagination.CursorPagination]
)
def test_rest_framework_pages_through_a_filtered_ordered_list(compare, kind):
    class Products(generics.ListAPIView):
        serializer_class = ProductSerializer
        pagination_class = type("Pages", (kind,), {"page_size": 6, "default_limit": 6})
        filter_backends = [django_filters.rest_framework.DjangoFilterBackend, filters.OrderingFilter]
        filterset_fields = {"price": ["gte"], "color": ["in"]}
        ordering_fields = ["price", "id"]

    def use(queryset):
        pages, url = [], "/?price__gte=2&color__in=red,blue,green&ordering=-price,-id"
        while url:
            pages.append(Products.as_view(queryset=queryset)(APIRequestFactory().get(url)).data)
            url = pages[-1]["next"]
        return pages

    assert len(compare(use)) > 3
