"""A WSGI application that reads from Redis as it loads, before its server forks."""

import os

from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.urls import path

application = get_wsgi_application()

from tests.apps.store.models import Product  # noqa: E402

Product.objects.redis_required().first()


def product(request, pk):
    return HttpResponse(f"{Product.objects.redis_required().get(pk=pk).sku} {os.getpid()}")


urlpatterns = [path("<int:pk>", product)]
