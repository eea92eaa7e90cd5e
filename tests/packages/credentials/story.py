"""Makes real credentials by each package's own means, and reads every table in a scope."""

from datetime import timedelta
from secrets import token_hex

from allauth.account.models import EmailAddress, EmailConfirmation
from allauth.idp.oidc import models as oidc
from allauth.mfa.recovery_codes.internal.auth import RecoveryCodes
from allauth.mfa.totp.internal.auth import TOTP, generate_totp_secret
from allauth.socialaccount.models import SocialAccount, SocialApp, SocialToken
from allauth.usersessions.models import UserSession
from axes.models import AccessAttempt, AccessLog
from django.apps import apps
from django.contrib.auth import authenticate, login
from django.contrib.auth.models import User
from django.contrib.sessions.backends.db import SessionStore
from django.contrib.sessions.models import Session
from django.db.models import QuerySet
from django.test import RequestFactory
from django.utils import timezone
from django_otp.plugins.otp_email.models import EmailDevice
from django_otp.plugins.otp_hotp.models import HOTPDevice
from django_otp.plugins.otp_static.models import StaticDevice, StaticToken
from django_otp.plugins.otp_totp.models import TOTPDevice
from django_rest_passwordreset.models import ResetPasswordToken
from knox.models import AuthToken
from oauth2_provider import models as oauth
from rest_framework.authtoken.models import Token
from rest_framework_api_key.models import APIKey
from rest_framework_simplejwt.tokens import RefreshToken
from social_django import models as social
from two_factor.plugins.phonenumber.models import PhoneDevice

from django_redis_index import read_scope
from django_redis_index.schema import credentials
from tests.packages.credentials import models as own


def make():
    """Returns the credentials by where they are kept, and texts that other columns hold."""
    user = User.objects.create_user("seen-user", password="right")
    found = {"password": user.password}
    for each in (_sessions, _allauth, _social_auth, _oauth_toolkit, _two_factor, _api_keys, _histories):
        found |= each(user)
    places = "user agent app provider client uid scope device phone link consent gadget usage before"
    return found, [f"seen-{each}" for each in places.split()]


def _columns(row, *names):
    return {f"{row._meta.label}.{name}": str(getattr(row, name)) for name in names}


def _soon():
    return timezone.now() + timedelta(hours=1)


def _sessions(user):
    typed, query = token_hex(), token_hex()
    request = RequestFactory(HTTP_USER_AGENT="seen-agent").post(f"/?next={query}", {"old": typed})
    request.session = SessionStore()
    login(request, authenticate(request, username=user.username, password="right"))
    request.session.save()
    authenticate(request, username=user.username, password="wrong")
    attempt = AccessAttempt.objects.get()
    assert typed in attempt.post_data and query in attempt.get_data
    UserSession.objects.create(user=user, ip="127.0.0.1", session_key=request.session.session_key)
    return {
        "axes' form": typed,
        "axes' query": query,
        **_columns(AccessLog.objects.get(), "session_hash"),
        **_columns(Session.objects.get(), "session_key", "session_data"),
    }


def _allauth(user):
    settings, extra, claims, seed = (token_hex() for _ in range(4))
    app = SocialApp.objects.create(
        provider="any", name="seen-app", secret=token_hex(), key=token_hex(), settings={"pem": settings}
    )
    account = SocialAccount.objects.create(
        user=user, provider="seen-provider", extra_data={"id_token": extra}
    )
    token = SocialToken.objects.create(app=app, account=account, token=token_hex(), token_secret=token_hex())
    client = oidc.Client(name="seen-client")
    client.set_secret(token_hex())
    client.save()
    issued = oidc.Token(type=oidc.Token.Type.ACCESS_TOKEN, client=client, user=user, data={"code": claims})
    issued.set_value(token_hex())
    issued.save()
    own.Gadget.objects.create(user=user, type="webauthn", data={"seed": seed}, label="seen-gadget")
    address = EmailAddress.objects.create(user=user, email="ann@example.com")
    return {
        "an app's settings": settings,
        "an account's data": extra,
        "a token's data": claims,
        "a child's data": seed,
        "the TOTP seed": TOTP.activate(user, generate_totp_secret()).instance.data["secret"],
        "the recovery seed": RecoveryCodes.activate(user).instance.data["seed"],
        **_columns(EmailConfirmation.create(address), "key"),
        **_columns(app, "secret", "key"),
        **_columns(token, "token", "token_secret"),
        **_columns(client, "secret"),
        **_columns(issued, "hash"),
    }


def _social_auth(user):
    refresh, own_refresh, state = (token_hex() for _ in range(3))
    social.UserSocialAuth.create_social_auth(user, "seen-uid", "any").set_extra_data({"refresh": refresh})
    own.Link.objects.create(user=user, uid="seen-link", extra_data={"refresh": own_refresh})
    partial = social.Partial.objects.create(token=token_hex(16), data={"state": state})
    association = social.Association.objects.create(
        handle=token_hex(), secret=token_hex(), issued=1, lifetime=1
    )
    return {
        "a refresh token": refresh,
        "a subclass's refresh token": own_refresh,
        "a pipeline's state": state,
        **_columns(partial, "token"),
        **_columns(association, "handle", "secret"),
        **_columns(social.Code.make_code("ann@example.com"), "code"),
        **_columns(social.Nonce.objects.create(timestamp=1, salt=token_hex()), "salt"),
    }


def _oauth_toolkit(user):
    application = oauth.Application.objects.create(user=user)
    shared = {"user": user, "application": application}
    found = _columns(application, "client_secret")
    for model, scope in ((oauth.Grant, "seen-scope"), (own.Consent, "seen-consent")):
        texts = {name: token_hex() for name in ("code", "code_challenge", "nonce")}
        found |= _columns(model.objects.create(**shared, **texts, expires=_soon(), scope=scope), *texts)
    access = oauth.AccessToken.objects.create(**shared, token=token_hex(), expires=_soon())
    refresh = oauth.RefreshToken.objects.create(**shared, token=token_hex(), access_token=access)
    device = oauth.DeviceGrant.objects.create(device_code=token_hex(), user_code=token_hex(), expires=_soon())
    return {
        **found,
        **_columns(access, "token", "token_checksum"),
        **_columns(refresh, "token", "token_checksum"),
        **_columns(oauth.IDToken.objects.create(**shared, expires=_soon()), "jti"),
        **_columns(device, "device_code", "user_code"),
    }


def _two_factor(user):
    mailed = EmailDevice.objects.create(user=user)
    mailed.generate_token(length=16)
    backup = StaticDevice.objects.create(user=user).token_set.create(token=StaticToken.random_token())
    return {
        **_columns(TOTPDevice.objects.create(user=user, name="seen-device"), "key"),
        **_columns(HOTPDevice.objects.create(user=user), "key"),
        **_columns(PhoneDevice.objects.create(user=user, name="seen-phone", number="+31101234567"), "key"),
        **_columns(mailed, "token"),
        **_columns(backup, "token"),
    }


def _api_keys(user):
    badge, _ = own.Badge.objects.create_key(name="own")
    own.Usage.objects.create(badge=badge, path="seen-usage")
    return {
        "a JWT": str(RefreshToken.for_user(user)),
        **_columns(Token.objects.create(user=user), "key"),
        **_columns(APIKey.objects.create_key(name="usual")[0], "hashed_key"),
        **_columns(badge, "hashed_key"),
        **_columns(AuthToken.objects.create(user)[0], "digest", "token_key"),
        **_columns(own.Login.objects.create(user)[0], "digest", "token_key"),
        **_columns(ResetPasswordToken.objects.create(user=user), "key"),
    }


def _histories(user):
    iban, text = token_hex(), token_hex()
    client = own.Client.objects.create(name="seen-before", iban=iban)
    diagnosis = own.Diagnosis.objects.create(text=text)
    own.Client.objects.update(name="", iban="")
    own.Diagnosis.objects.update(text="")
    for row in (client, diagnosis):
        assert (row.history.count(), row.events.count()) == (1, 2)
    return {"a secret's history": iban, "an excluded model's history": text}


def read_everything():
    """Whole rows, then each column alone, and each as a condition."""
    for model in apps.get_models():
        if model._meta.app_label != "django_redis_index" and model._meta.concrete_model._meta.managed:
            rows = QuerySet(model).order_by("pk")
            queries = [rows.values()]
            for field in model._meta.concrete_fields:
                values = rows.values_list(field.attname, flat=True)
                queries += [
                    values,
                    *(rows.filter(**{field.attname: each}).values("pk") for each in values[:1]),
                ]
            expected = [list(each.all()) for each in queries]
            with read_scope():
                assert [list(each.all()) for each in queries] == expected, model


def unmatched():
    """The entries of the package's list that no installed model has, as after a package has renamed one."""
    present = {
        (base.__module__.partition(".")[0], base.__name__, field.name)
        for model in apps.get_models()
        for base in model.__mro__
        for field in model._meta.concrete_fields
    }
    return [
        (package, model, name)
        for package, models in credentials._COLUMNS.items()
        for model, names in models.items()
        for name in names.split()
        if (package, model, name) not in present
    ]
