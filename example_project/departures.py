"""The page and the admin for the flights."""

from django import forms
from django.contrib import admin
from django.core.paginator import Paginator
from django.shortcuts import render

from django_redis_index.admin import RedisIndexAdminMixin
from example_project.flights.data import CREDIT
from example_project.flights.models import Flight


@admin.register(Flight)
class FlightAdmin(RedisIndexAdminMixin, admin.ModelAdmin):
    list_display = ["code", "origin", "dest", "scheduled", "dep_delay"]
    list_filter = ["origin", "carrier"]


class Search(forms.Form):
    origin = forms.ChoiceField(
        label="From", choices={code: code or "Any" for code in ("", "EWR", "JFK", "LGA")}, required=False
    )
    dest = forms.CharField(
        label="To", max_length=3, widget=forms.TextInput({"placeholder": "ORD", "size": 5}), required=False
    )
    carrier = forms.CharField(
        max_length=2, widget=forms.TextInput({"placeholder": "UA", "size": 5}), required=False
    )


def board(request):
    form = Search(request.GET)
    form.full_clean()
    filters = {name: value.upper() for name, value in form.cleaned_data.items() if value}
    flights = Flight.objects.redis_filter(**filters)
    by_time = "dest" in filters
    flights = (
        flights.order_by("scheduled") if by_time else flights.filter(dep_delay__gt=0).order_by("-dep_delay")
    )
    context = {
        "page": Paginator(flights, 15).get_page(request.GET.get("page")),
        "top": Flight.objects.redis_top("dest", 10),
    }
    return render(request, "flights.html", {**context, "form": form, "by_time": by_time, "credit": CREDIT})
