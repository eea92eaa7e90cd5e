from time import perf_counter

from django import forms
from django.contrib import messages
from django.db import transaction
from django.shortcuts import redirect, render
from django.utils import timezone

from example_project.booking.hours import compute
from example_project.booking.models import Booking, Therapist, diary


class Day(forms.Form):
    therapist = forms.ModelChoiceField(Therapist.objects.redis_filter(), empty_label=None)
    date = forms.DateField(widget=forms.DateInput({"type": "date"}))
    postcode = forms.IntegerField(min_value=1000, max_value=1299)


@transaction.atomic
def book(therapist, date, postcode, hour):
    """A booking is decided from the database, under a lock, and never from the cache."""
    Therapist.objects.select_for_update().get(pk=therapist.pk)
    free = {str(at) for at, state in compute(therapist.pk, date, postcode).items() if state == "free"}
    return hour in free and Booking.objects.create(
        therapist=therapist, date=date, postcode=postcode, hour=hour
    )


def day(request):
    form = Day(request.GET or {"therapist": 1, "date": timezone.localdate(), "postcode": 1100})
    if not form.is_valid():
        return render(request, "diary.html", {"form": form})
    therapist, date, postcode = form.cleaned_data.values()
    if request.method == "POST":
        booked = book(therapist, date, postcode, request.POST.get("hour"))
        messages.info(request, "Booked." if booked else "That hour is not free.")
        return redirect(request.get_full_path())

    answer, started = {"who": "Redis", "how": "the diary, from its cache group"}, perf_counter()

    def afresh():
        answer.update(who="SQL", how="the diary, computed because it was not cached or had expired")
        return compute(therapist.pk, date, postcode)

    hours = diary.get_or_set((therapist.pk, date), postcode, afresh)
    request.reads.append({**answer, "ms": (perf_counter() - started) * 1000})
    return render(request, "diary.html", {"form": form, "hours": hours})
