from datetime import timedelta

import factory
from django.utils import timezone
from factory import fuzzy

from example_project.booking.models import Booking, Therapist


class TherapistFactory(factory.django.DjangoModelFactory):
    class Meta:
        model = Therapist

    name = factory.Sequence(lambda n: f"Therapist {n + 1}")


class BookingFactory(factory.django.DjangoModelFactory):
    class Meta:
        model = Booking

    therapist = factory.SubFactory(TherapistFactory)
    date = factory.Sequence(lambda n: timezone.localdate() + timedelta(days=n))
    hour = fuzzy.FuzzyInteger(8, 18)
    postcode = fuzzy.FuzzyInteger(1000, 1299)
