import os
from unittest import skipIf

from django.test import TestCase, TransactionTestCase

from django_redis_index import testing
from library.models import Book, reviews


def titles():
    return [book.title for book in Book.objects.redis_filter().order_by("title")]


class RolledBack(TestCase):
    @classmethod
    def setUpTestData(cls):
        Book.objects.create(title="a")

    def test_reads_see_the_tests_rows(self):
        with self.captureOnCommitCallbacks(execute=True) as callbacks, self.assertNumQueries(2):
            Book.objects.create(title="b")
            self.assertEqual(titles(), ["a", "b"])
        self.assertEqual(callbacks, [])
        self.assertEqual([reviews.get_or_set(("a",), "key", lambda n=n: n) for n in (1, 2)], [1, 2])

    def test_an_index_serves_the_query(self):
        testing.assert_served(Book.objects.redis_filter(title="a"))


class Committed(TransactionTestCase):
    def test_reads_see_the_tests_rows(self):
        Book.objects.create(title="c")
        self.assertEqual(titles(), ["c"])

    @testing.redis_away()
    def test_an_outage(self):
        Book.objects.create(title="d")
        self.assertEqual(titles(), ["d"])


class WithRedis(TransactionTestCase):
    @skipIf("absent" in os.environ["PROJECT_REDIS"], "needs Redis")
    @testing.live_mirrors()
    def test_redis_answers(self):
        book = Book.objects.create(title="e")
        self.assertEqual(list(Book.objects.redis_required()), [book])
        testing.assert_in_sync()
