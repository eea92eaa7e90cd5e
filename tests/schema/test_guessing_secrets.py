"""Which columns the settings withhold unasked."""

import pytest
from django.contrib.sessions.base_session import AbstractBaseSession
from django.core import checks
from django.db import models
from django.db.models.functions import Upper

from django_redis_index import UniqueIndex
from django_redis_index.schema.declaration import Declaration

TEXT, UUID, NUMBER = models.TextField, models.UUIDField, models.IntegerField
SECRETS = {
    TEXT: "token api_key client_secret password_hash refresh_token key plaintext auth_psk refresh_tokens "
    "totp_seed card_number cc_number cvc apiKey smtp_pass key_hash recovery_codes otp_base32 sentry_dsn "
    "access_code mnemonic session_data login_tokens",
    UUID: "token api_key key reset_token activation_key secret",
    NUMBER: "pin otp cvv card_number verification_code",
    models.BinaryField: "private_key",
    models.JSONField: "credentials tokens",
}
HARMLESS = {
    TEXT: "title keywords max_tokens monkey shipping tokenizer passenger bypass code value seeded_by compass",
    UUID: "object_key cache_key idempotency_key token_family",
    NUMBER: "token_count tokens password_attempts sort_key key seed secret_length",
    models.BooleanField: "is_secret has_token",
    models.DateTimeField: "password_changed",
    models.DurationField: "token_lifetime",
    models.FloatField: "price_per_token",
    models.EmailField: "password_reset_email",
}


def withheld(model, origin="wildcard", **options):
    declaration = Declaration(model, options, origin=origin)
    assert declaration.faults == []
    assert set(declaration.copied_fields).isdisjoint(declaration.withheld_fields)
    return {each.name for each in declaration.withheld_fields}


@pytest.mark.parametrize("kind", SECRETS | HARMLESS, ids=lambda kind: kind.__name__)
def test_a_name_counts_as_far_as_its_type_can_hold_a_secret(scratch, kind):
    secrets, harmless = SECRETS.get(kind, "").split(), HARMLESS.get(kind, "").split()
    assert withheld(scratch.model("Row", **{name: kind() for name in secrets + harmless})) == set(secrets)


def test_a_column_counts_by_its_use(scratch):
    plain = scratch.model("Plain", id=UUID(primary_key=True))
    keyed = scratch.model("Keyed", token=TEXT(unique=True))
    row = scratch.model(
        "Row",
        api_key=models.ForeignKey(plain, models.CASCADE),
        owner=models.ForeignKey(keyed, models.CASCADE, to_field="token"),
        token_type=TEXT(choices=[("bearer", "Bearer")]),
        legacy=TEXT(db_column="PASSWD"),
        loud=models.GeneratedField(expression=Upper("legacy"), output_field=TEXT(), db_persist=True),
        is_set=models.GeneratedField(
            expression=models.Q(legacy=""), output_field=models.BooleanField(), db_persist=True
        ),
    )
    assert withheld(row) == {"owner", "legacy", "loud"}


def test_a_model_that_is_named_after_a_secret_holds_it_under_a_plain_name(scratch):
    assert withheld(scratch.model("AccessToken", value=TEXT(), name=TEXT())) == {"value"}


def test_what_is_asked_for_is_copied(scratch):
    row = scratch.model("Row", token=TEXT(), plaintext=TEXT(), password=TEXT())
    assert withheld(row, "settings", include=["token"], indexes=[UniqueIndex("plaintext")]) == {"password"}
    assert withheld(row, "class") == withheld(row, "register") == {"password"}
    assert withheld(row, "class", defer=["token"], include=["password"]) == {"token"}


@pytest.mark.parametrize(
    ("options", "warned"),
    [({}, 2), ({"secret": ["session_data"]}, 1), ({"include": ["session_key", "session_data"]}, 0)],
)
def test_a_declaration_that_copies_a_known_credential_is_warned(scratch, options, warned):
    scratch.register(scratch.model("Visit", bases=(AbstractBaseSession,)), **options)
    found = [each for each in checks.run_checks() if each.id == "django_redis_index.W021"]
    assert len(found) == warned
    assert all("keeps a credential" in each.msg for each in found)
