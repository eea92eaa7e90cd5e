"""The columns in which popular packages keep credentials, whatever they are called."""

from django_redis_index.columns.codecs import ModelField

#: By top-level module and model class. A class may be abstract, and counts for its subclasses.
_COLUMNS = {
    "allauth": {
        "Authenticator": "data",
        "Client": "secret data",
        "EmailConfirmation": "key",
        "SocialAccount": "extra_data",
        "SocialApp": "secret key settings",
        "SocialToken": "token token_secret",
        "Token": "hash data",
        "UserSession": "session_key data",
    },
    "axes": {"AccessAttempt": "get_data post_data", "AccessLog": "session_hash"},
    "django": {"AbstractBaseSession": "session_key session_data", "AbstractBaseUser": "password"},
    "django_otp": {
        "HOTPDevice": "key",
        "SideChannelDevice": "token",
        "StaticToken": "token",
        "TOTPDevice": "key",
    },
    "django_rest_passwordreset": {"ResetPasswordToken": "key"},
    "knox": {"AbstractAuthToken": "digest token_key"},
    "oauth2_provider": {
        "AbstractAccessToken": "token token_checksum",
        "AbstractApplication": "client_secret",
        "AbstractDeviceGrant": "device_code user_code",
        "AbstractGrant": "code code_challenge nonce",
        "AbstractIDToken": "jti",
        "AbstractRefreshToken": "token token_checksum",
    },
    "rest_framework": {"Token": "key"},
    "rest_framework_api_key": {"AbstractAPIKey": "id hashed_key"},  # the id ends with the hashed key
    "rest_framework_simplejwt": {"OutstandingToken": "token"},
    "social_django": {
        "AbstractUserSocialAuth": "extra_data",
        "Association": "handle secret",
        "Code": "code",
        "Nonce": "salt",
        "Partial": "token data",
    },
    "two_factor": {"PhoneDevice": "key"},
}


def package_of(field: ModelField) -> str:
    """The package that keeps a credential in this field, or else an empty text."""
    for base in field.model.__mro__:
        package = base.__module__.partition(".")[0]
        if field.name in _COLUMNS.get(package, {}).get(base.__name__, "").split():
            return package
    return ""
