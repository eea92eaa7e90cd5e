"""Made-up rows for the shop, its branches, the forum and the diary."""

import random
from datetime import timedelta

import factory.random
from django.contrib.auth.models import User
from django.utils import timezone

from example_project.booking.factories import BookingFactory, TherapistFactory
from example_project.branches.models import Branch, Region
from example_project.forum.factories import CategoryFactory, PostFactory, UserFactory
from example_project.forum.models import Post
from example_project.shop.factories import ProductFactory
from example_project.shop.models import Product

REGIONS = ["South coast", "South", "Midlands", "North", "Borders"]
TOPICS = "Cooking Travel Music Books Cycling Gardening Films Chess Hiking Pets Cameras Sailing Pottery Birds"


def skewed(rows, count):
    """A few are busy and most are quiet, as on any forum."""
    return random.Random(count).choices(rows, [1 / place for place in range(1, len(rows) + 1)], k=count)


def load(rows):
    """`rows` products and as many posts, a tenth as many users and branches, and two weeks of bookings."""
    factory.random.reseed_random(0)
    Product.objects.bulk_create(ProductFactory.build() for _ in range(rows))

    regions, chance = [Region.objects.create(name=name) for name in REGIONS], random.Random(0)
    places = [(chance.uniform(50.5, 55.5), chance.uniform(-4, 1)) for _ in range(max(30, rows // 10))]
    Branch.objects.bulk_create(
        Branch(name=f"Branch {at}", region=regions[int(north - 50.5)], latitude=north, longitude=east)
        for at, (north, east) in enumerate(places, 1)
    )

    users = User.objects.bulk_create(UserFactory.build_batch(max(10, rows // 10)))
    categories = [CategoryFactory(name=name) for name in TOPICS.split()]
    pairs = zip(skewed(users, rows), reversed(skewed(categories, rows)), strict=True)
    Post.objects.bulk_create(PostFactory.build(author=user, category=category) for user, category in pairs)

    for therapist in TherapistFactory.create_batch(3):
        for days in range(14):
            for hour in (9, 15):
                BookingFactory(therapist=therapist, date=timezone.localdate() + timedelta(days), hour=hour)
