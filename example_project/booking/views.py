from time import perf_counter
from uuid import uuid4

from django import forms
from django.contrib import messages
from django.db import transaction
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils import timezone

from example_project.booking.hours import as_of_now, compute
from example_project.booking.models import HOURS, Booking, Therapist, diary


class Day(forms.Form):
    therapist = forms.ModelChoiceField(Therapist.objects.redis_filter(), empty_label=None)
    date = forms.DateField(widget=forms.DateInput({"type": "date"}))
    postcode = forms.IntegerField(min_value=1000, max_value=1299)


class Click(forms.Form):
    hour = forms.TypedChoiceField(choices=HOURS, coerce=int)
    page_token = forms.UUIDField()


@transaction.atomic
def book(therapist, date, postcode, hour, page_token):
    """Decided from the database, under a lock, and never from the cache. Returns what to tell the client."""
    Therapist.objects.select_for_update().get(pk=therapist.pk)
    state = as_of_now(compute(therapist.pk, date, postcode), date)[hour]
    wanted = {"therapist": therapist, "date": date, "postcode": postcode, "hour": hour}
    if state == "free":
        Booking.objects.create(**wanted, page_token=page_token)
    elif not Booking.objects.filter(**wanted, page_token=page_token).exists():  # or it is a double click
        return "That hour has passed." if state == "past" else "That hour is not free. Please choose another."
    return f"Booked: {therapist}, {date} at {hour}:00, postcode {postcode}."


def day(request):
    form = Day(
        request.POST or request.GET or {"therapist": 1, "date": timezone.localdate(), "postcode": 1100}
    )
    if not form.is_valid():
        return render(request, "diary.html", {"form": form})
    therapist, date, postcode = form.cleaned_data.values()
    if request.method == "POST":
        if (click := Click(request.POST)).is_valid():
            messages.info(request, book(therapist, date, postcode, **click.cleaned_data))
        elif "hour" in request.POST:
            messages.info(request, "Nothing was booked. Please choose one of the hours below.")
        return redirect(
            reverse("diary", query={"therapist": therapist.pk, "date": date, "postcode": postcode})
        )

    answer, started = {"who": "Redis", "how": "the diary, from its cache group"}, perf_counter()

    def afresh():
        answer.update(who="SQL", how="the diary, computed because it was not cached or had expired")
        return compute(therapist.pk, date, postcode)

    hours = diary.get_or_set((therapist.pk, date), postcode, afresh)
    request.reads.append({**answer, "ms": (perf_counter() - started) * 1000})
    return render(
        request, "diary.html", {"form": form, "hours": as_of_now(hours, date), "page_token": uuid4()}
    )
