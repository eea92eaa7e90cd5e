from django.conf import settings
from django.contrib import admin
from django.urls import include, path

from example_project import departures, home
from example_project.booking import views as booking
from example_project.branches import views as branches
from example_project.forum import views as forum
from example_project.shop import views as shop

urlpatterns = [
    path("", home.index, name="home"),
    path("shop/", shop.listing, name="shop"),
    path("shop/<path:sku>/", shop.product, name="product"),
    path("cached/", shop.cached, name="cached"),
    path("branches/", branches.listing, name="branches"),
    path("branches/near/", branches.near, name="near"),
    path("forum/", forum.leaders, name="forum"),
    path("forum/users/<path:username>/", forum.member, name="member"),
    path("users/", forum.lookup, name="users"),
    path("diary/", booking.day, name="diary"),
    path("flights/", departures.board, name="flights"),
    path("admin/", admin.site.urls),
]
if "debug_toolbar" in settings.INSTALLED_APPS:
    urlpatterns.append(path("__debug__/", include("debug_toolbar.urls")))
