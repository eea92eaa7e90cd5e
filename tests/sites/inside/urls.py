from django.contrib import admin
from django.urls import include, path

from tests.sites.inside import application

urlpatterns = [
    path("admin/", admin.site.urls),
    *(path(prefix, include(module)) for prefix, module in application.URLS.items()),
]
