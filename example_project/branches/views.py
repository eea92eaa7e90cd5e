from django import forms
from django.core.paginator import Paginator
from django.shortcuts import render

from django_redis_index import RedisIndexQuerySet
from example_project.branches.models import Branch, Region


class Place(forms.Form):
    latitude = forms.FloatField(min_value=-90, max_value=90)
    longitude = forms.FloatField(min_value=-180, max_value=180)
    km = forms.FloatField(label="Within (km)", min_value=0, required=False)


class Choice(forms.Form):
    def __init__(self, data):
        super().__init__(data)
        regions = [("", "Everywhere"), *Region.objects.order_by("pk").values_list("pk", "name")]
        self.fields["region"] = forms.ChoiceField(choices=regions, required=False)


def listing(request):
    """Plain querysets, which the middleware serves."""
    form, branches = Choice(request.GET), Branch.objects.select_related("region").order_by("pk")
    if form.is_valid() and form.cleaned_data["region"]:
        branches = branches.filter(region=form.cleaned_data["region"])
    page = Paginator(branches, 12).get_page(request.GET.get("page"))
    return render(request, "branches.html", {"form": form, "page": page})


def near(request):
    form = Place(request.GET or {"latitude": 52.2, "longitude": -1.5, "km": 25})
    branches = RedisIndexQuerySet(Branch).select_related("region")
    found = branches.redis_near(**form.cleaned_data)[:10] if form.is_valid() else []
    return render(request, "near.html", {"form": form, "found": found})
