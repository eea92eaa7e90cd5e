import pytest

from library.models import Book


@pytest.mark.django_db
def test_rolled_back():
    book = Book.objects.create(title="f")
    assert list(Book.objects.redis_filter()) == [book]


@pytest.mark.django_db(transaction=True)
def test_committed():
    book = Book.objects.create(title="g")
    assert list(Book.objects.redis_filter()) == [book]
