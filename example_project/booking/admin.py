from django.contrib import admin

from example_project.booking.models import Booking, Therapist

admin.site.register(Therapist)
admin.site.register(
    Booking, list_display=["therapist", "date", "hour", "postcode"], list_filter=["therapist"]
)
