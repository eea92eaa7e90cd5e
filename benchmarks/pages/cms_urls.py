from django.contrib import admin
from django.urls import include, path

from tests.sites.applications.cms import URLS

urlpatterns = [path("admin/", admin.site.urls), *(path(at, include(module)) for at, module in URLS.items())]
