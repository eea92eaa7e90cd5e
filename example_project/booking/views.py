from time import perf_counter

from django import forms
from django.contrib import messages
from django.db import transaction
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils import timezone

from example_project.booking.hours import as_of_now, compute
from example_project.booking.models import Booking, Therapist, diary


class Day(forms.Form):
    therapist = forms.ModelChoiceField(Therapist.objects.redis_filter(), empty_label=None)
    date = forms.DateField(widget=forms.DateInput({"type": "date"}))
    postcode = forms.IntegerField(min_value=1000, max_value=1299)


@transaction.atomic
def book(therapist, date, postcode, hour):
    """Decided from the database, under a lock, and never from the cache. Returns what to tell the client."""
    Therapist.objects.select_for_update().get(pk=therapist.pk)
    states = {str(at): state for at, state in as_of_now(compute(therapist.pk, date, postcode), date).items()}
    wanted = {"therapist": therapist, "date": date, "postcode": postcode, "hour": hour}
    if states.get(hour) == "free":
        Booking.objects.create(**wanted)
    elif states.get(hour) != "booked" or not Booking.objects.filter(**wanted).exists():  # or a double click
        return "That hour has passed." if states.get(hour) == "past" else "That hour is not free."
    return f"Booked: {therapist}, {date} at {hour}:00, postcode {postcode}."


def day(request):
    form = Day(
        request.POST or request.GET or {"therapist": 1, "date": timezone.localdate(), "postcode": 1100}
    )
    if not form.is_valid():
        return render(request, "diary.html", {"form": form})
    therapist, date, postcode = form.cleaned_data.values()
    if request.method == "POST":
        if "hour" in request.POST:
            messages.info(request, book(therapist, date, postcode, request.POST["hour"]))
        return redirect(
            reverse("diary", query={"therapist": therapist.pk, "date": date, "postcode": postcode})
        )

    answer, started = {"who": "Redis", "how": "the diary, from its cache group"}, perf_counter()

    def afresh():
        answer.update(who="SQL", how="the diary, computed because it was not cached or had expired")
        return compute(therapist.pk, date, postcode)

    hours = diary.get_or_set((therapist.pk, date), postcode, afresh)
    request.reads.append({**answer, "ms": (perf_counter() - started) * 1000})
    return render(request, "diary.html", {"form": form, "hours": as_of_now(hours, date)})
