"""Subclasses of those packages' models, under names that suggest nothing, and models with a history."""

import pghistory
from allauth.mfa.models import Authenticator
from django.conf import settings
from django.db import models
from knox.models import AbstractAuthToken
from oauth2_provider.models import AbstractGrant
from rest_framework_api_key.models import AbstractAPIKey
from simple_history.models import HistoricalRecords
from social_django.models import AbstractUserSocialAuth


class Consent(AbstractGrant):
    pass


class Link(AbstractUserSocialAuth):
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")

    class Meta:
        app_label = "credentials"


class Badge(AbstractAPIKey):
    pass


class Login(AbstractAuthToken):
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")


class Gadget(Authenticator):
    label = models.CharField(max_length=20)


class Usage(models.Model):
    badge = models.ForeignKey(Badge, models.CASCADE)
    path = models.CharField(max_length=20)


@pghistory.track()
class Client(models.Model):
    name = models.CharField(max_length=20)
    iban = models.CharField(max_length=64)
    history = HistoricalRecords()


@pghistory.track()
class Diagnosis(models.Model):
    text = models.CharField(max_length=64)
    history = HistoricalRecords()
