from django.contrib import admin
from django.urls import path
from django.views.generic import TemplateView

from example_project import departures
from example_project.booking import views as booking
from example_project.forum import views as forum
from example_project.shop import views as shop

urlpatterns = [
    path("", TemplateView.as_view(template_name="home.html"), name="home"),
    path("shop/", shop.listing, name="shop"),
    path("shop/<sku>/", shop.product, name="product"),
    path("forum/", forum.leaders, name="forum"),
    path("forum/users/<username>/", forum.member, name="member"),
    path("users/", forum.lookup, name="users"),
    path("diary/", booking.day, name="diary"),
    path("flights/", departures.board, name="flights"),
    path("admin/", admin.site.urls),
]
