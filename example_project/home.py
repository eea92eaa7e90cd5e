"""The front page."""

from django.shortcuts import render

from example_project.flights.models import Flight
from example_project.forum.models import Post, users
from example_project.shop.models import Product


def index(request):
    counts = {
        "products": Product.objects.redis_filter(published=True).count(),
        "users": users.redis_filter().count(),
        "posts": Post.objects.redis_filter().count(),
        "flights": Flight.objects.redis_filter().count(),
    }
    return render(request, "home.html", counts)
