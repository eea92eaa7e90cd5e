from datetime import UTC

import factory
from django.contrib.auth.models import User
from factory import fuzzy

from example_project.forum.models import Category, Post


class UserFactory(factory.django.DjangoModelFactory):
    class Meta:
        model = User

    username = factory.Sequence(lambda n: f"user{n + 1}")
    email = factory.LazyAttribute(lambda user: f"{user.username}@example.com")
    password = factory.django.Password(None)


class CategoryFactory(factory.django.DjangoModelFactory):
    class Meta:
        model = Category

    name = factory.Sequence(lambda n: f"Category {n + 1}")


class PostFactory(factory.django.DjangoModelFactory):
    class Meta:
        model = Post

    author = factory.SubFactory(UserFactory)
    category = factory.SubFactory(CategoryFactory)
    title = factory.Faker("catch_phrase")
    body = factory.Faker("sentence")
    likes = fuzzy.FuzzyInteger(0, 40)
    created = factory.Faker("past_datetime", start_date="-365d", tzinfo=UTC)
