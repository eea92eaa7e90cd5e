"""A therapist visits clients at home, so the free hours depend on where the client lives."""

from django.utils import timezone

from example_project.booking.models import HOURS, Booking


def travel_hours(one, other):
    """Postcodes are numbers here, and it takes an hour to cross 100 of them."""
    return abs(one - other) // 100


def compute(therapist_id, date, postcode):
    """Each hour of the day: "free", "booked", or "travelling" to or from another booking."""
    booked = dict(Booking.objects.filter(therapist=therapist_id, date=date).values_list("hour", "postcode"))

    def state(hour):
        too_far = any(abs(hour - at) <= travel_hours(postcode, there) for at, there in booked.items())
        return "booked" if hour in booked else "travelling" if too_far else "free"

    return {hour: state(hour) for hour in HOURS}


def as_of_now(hours, date):
    """The clock is no part of what is cached."""
    now = timezone.localtime()
    return {
        hour: "past" if state == "free" and (date, hour) <= (now.date(), now.hour) else state
        for hour, state in hours.items()
    }
