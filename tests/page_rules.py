"""For tests/rules.py: the rules of the page cache, and of values that follow their reads."""

CHECKS, INPUTS, TOKENS, RESPONSES, VISITS, LOOKUP = (
    f"pages/{name}.py" for name in ("rules", "inputs", "tokens", "responses", "visits", "lookup")
)
RECORDING, CHECKING, ENTRIES = (f"following/{name}.py" for name in ("recording", "checking", "entries"))
REQUESTS = "_orm/requests.py"


def named(kind, file, rules):
    return {f"{kind}: {rule}": (f"tests/{file}.py::{test}", *how) for rule, (test, *how) in rules.items()}


def _never(condition):
    return condition, "False"


_VISITORS = {
    "no session cookie": ("somebodys_own", CHECKS, *_never("settings.SESSION_COOKIE_NAME in cookies")),
    "no Authorization": ("somebodys_own", CHECKS, *_never('"HTTP_AUTHORIZATION" in meta')),
    "no body": ("somebodys_own", CHECKS, *_never('meta.get("CONTENT_LENGTH") not in (None, "", "0")')),
    "nor from middleware": ("middleware_adds", VISITS, "rules.check_request(self._inputs", "(self._inputs"),
    "only a GET": ("only_a_get", VISITS, ' and request.method == "GET"', ""),
    "no user": ("makes_a_visitor", CHECKS, "requests.users_of(request)", "[]"),
    "no token of DRF's": ("makes_a_visitor and auth", CHECKS, *_never('own.get("auth") is not None')),
    "no new session": ("makes_a_visitor and session", CHECKS, *_never("session is not None")),
    "no new message": ("makes_a_visitor and message", CHECKS, *_never("requests.has_new_messages(request)")),
    "nobody before the view": ("gives_a_message", VISITS, "rules.check_visitor(self.request)", "pass"),
    "nobody after the view": (
        "middleware_forgets",
        RESPONSES,
        "rules.check_visitor(request)\n        rules.check_response(response)",
        "rules.check_response(response)",
    ),
    "nobody at the end": (
        "makes_a_visitor and after",
        RESPONSES,
        "rules.check_visitor(request)\n        rules.check_response(final, self._page.language, final=True)",
        "rules.check_response(final, self._page.language, final=True)",
    ),
    "a hit looks up the user": ("not_watched and lazy", RESPONSES, *_never("page.looked_up_user")),
    "ours comes last": ("the_last_middleware", "middleware.py", *_never("not self._is_last")),
}
_RESPONSES = {
    "only a 200": ("not_for_others", CHECKS, "response.status_code != 200", "False"),
    "no cookie": ("not_for_others", CHECKS, *_never("response.cookies.keys() - allowed")),
    "nothing private": ("not_for_others", CHECKS, '("private", "no-store", "no-cache")', "()"),
    "no Vary: *": ("not_for_others", CHECKS, *_never('"*" in varies_by(response)')),
    "the view's word counts": ("takes_it_back", RESPONSES, "rules.check_response(response)", "pass"),
    "the final word counts": (
        "not_for_others",
        RESPONSES,
        "rules.check_response(final, self._page.language, final=True)",
        "pass",
    ),
    "nothing compressed": ("gzip_page", RESPONSES, *_never('"Content-Encoding" in response.headers')),
    "no exception": (
        "an_exception",
        "middleware.py",
        'visit.refuse(NotStored("status"',
        '(NotStored("status"',
    ),
    "its own age": ("its_own_age", VISITS, "min(self._seconds, rules.max_age(final))", "self._seconds"),
    "attributes are kept": ("django_gives and decorated", RESPONSES, "if page.attributes:", "if False:"),
    "and those of a subclass": ("django_gives and subclass", REQUESTS, "inherited | vars", "vars"),
    "a hit varies as a render does": (
        "django_gives and session",
        RESPONSES,
        *_never("page.accessed_session"),
    ),
    "the view's language stays": (
        "django_gives and language",
        RESPONSES,
        *_never("page.language != translation.get_language()"),
    ),
}
_INPUTS = {
    "the scheme": ("address_counts and scheme", LOOKUP, "request.scheme, ", ""),
    "the host": ("address_counts and host", LOOKUP, ", request.get_host()", ""),
    "the path": ("each_address and wsgi", LOOKUP, ", request.path, request.path_info", ""),
    "the query": ("address_counts and query", LOOKUP, 'meta.get("QUERY_STRING")', "0"),
    "the URLconf": ("each_urlconf", LOOKUP, 'own.get("urlconf")', "0"),
    "the language": ("is_active and language", LOOKUP, "translation.get_language()", "0"),
    "the time zone": ("is_active and zone", LOOKUP, "timezone.get_current_timezone_name()", "0"),
    "what middleware reads": ("each_value and middleware", LOOKUP, "sorted(inputs.earlier.items())", "0"),
    "what the view reads": ("view_reads", INPUTS, "self.names.add(name)", "pass"),
    "an enum's value": ("view_reads and enum", INPUTS, "{source} {plain_key}", "{source} {key}"),
    "headers are parsed again": ("were_parsed", INPUTS, "requests.forget_parsed_headers(request)", "pass"),
    "the view's Vary": ("in_vary", VISITS, "inputs.names.update(f", "(f"),
    "no walk over all inputs": (
        "walks_over",
        INPUTS,
        "if self._noting and not self._is_harmless(reader):",
        "if False:",
    ),
    "no input that is an object": ("cannot_be_compared and object", INPUTS, *_never("text is None")),
    "no replaced mapping": (
        "cannot_be_compared and replaced",
        INPUTS,
        *_never("own.get(source) is not ours"),
    ),
    "a string that is shown": ("requests_id", VISITS, "inputs.note_shown(", "("),
    "also if it is escaped": ("page_shows_it", TOKENS, "for each in escaped)", "for each in ())"),
    "a row on the request": ("a_row_from", INPUTS, "_rows_among(own)", "{}"),
}
_TOKENS = {
    "a token is replaced": (
        "visitors_alone",
        RESPONSES,
        "get_token(request).encode() if has_token",
        "b'a' * 64 if has_token",
    ),
    "only this render's": (
        "users_text",
        TOKENS,
        "_places(minted.mask, body, CSRF_TOKEN_LENGTH)",
        "range(len(body))",
    ),
    "no altered token": ("cannot_be_replaced and encoded", TOKENS, *_never("minted.must_show and not found")),
    "no token in a header": ("cannot_be_replaced and header", TOKENS, "(*parts_of(body, holes), rest)", "()"),
    "no new secret": ("cannot_be_replaced and rotated", TOKENS, "if self._rotated:", "if False:"),
    "no read of the secret": (
        "cannot_be_replaced and secret",
        INPUTS,
        *_never('(source, key) == ("META", requests.CSRF_SECRET)'),
    ),
    "no CSRF cookie of its own": ("other_cookie", RESPONSES, "if cookie and", "if False and"),
    "a decorator's cookie is set": ("each_visitor_a_cookie", RESPONSES, *_never("page.sets_csrf_cookie")),
    "a nonce is replaced": ("nonce_of_its_own", RESPONSES, "requests.make_nonce(request).encode()", 'b""'),
    "no altered nonce": ("a_nonce_that and altered", TOKENS, *_never("not (found or self._had_nonce)")),
    "no escaped nonce": ("a_nonce_that and escaped", TOKENS, "forms_of(nonce), ", ""),
    "no unknown nonce": ("projects_own", RESPONSES, "for each in _POLICIES", "for each in ()"),
}
_PAGES = {
    "the second miss stores": ("its_second_miss", LOOKUP, *_never("not self.outdated")),
    "middleware's reads of rows": ("middleware_has_read", LOOKUP, ", earlier_answers),", ", 0),"),
    "the release": ("each_release", LOOKUP, "release(), ", ""),
}
_TALLY = {
    "no error in the tally": ("may_quote and read", "pages/reporting.py", *_never("outcome.may_quote")),
    "nor a wrapped one": ("may_quote and nested", "exceptions.py", *_never("may_quote_a_value(inner)")),
}
_VALUES = {
    "a moved version is checked": ("lasts_until", CHECKING, "versions != entry.versions", "False"),
    "SQL is asked again": ("lasts_until", CHECKING, "and self._sql_agrees(due)", ""),
    "the indexes are asked again": ("lasts_until", CHECKING, "and self._indexes_agree(due)", ""),
    "no question, no cutoff": ("goes_by_its_tables", CHECKING, "all(each.question for each in due)", "True"),
    "nested values are checked": ("nested_value_counts", CHECKING, "and self._nested_agree()", ""),
    "the session is the same": ("other_settings", CHECKING, *_never("tenants.session_of(alias) != own")),
    "the route is the same": (
        "send_elsewhere",
        CHECKING,
        *_never("tenants.route_of(declaration.model) != table.routed_to"),
    ),
    "no write": (
        "cannot_be_followed and write",
        RECORDING,
        'self.refuse(NotStored("write"',
        '(NotStored("write"',
    ),
    "no raw SQL": (
        "cannot_be_followed and read",
        RECORDING,
        *_never('effect != "" or _GIVES_ROWS.match(sql)'),
    ),
    "no two answers": ("cannot_be_followed and changing", RECORDING, "[1] != answer for", "[1] is None for"),
    "a secret stays in its process": ("stays_in_its_process", RECORDING, *_never("query.compares_secret")),
    "a read of the current time is asked with a later one": (
        "published_now",
        "following/questions.py",
        "if places else",
        "if False else",
    ),
    "an entry is signed": (
        "has_not_signed",
        ENTRIES,
        "compare_digest(stored[:SIGNATURE_BYTES], _signature(name, packed))",
        "True",
    ),
}
RULES = {
    **named("pages", "pages/test_visitors", _VISITORS),
    **named("pages", "pages/test_responses", _RESPONSES),
    **named("pages, in the key", "pages/test_inputs", _INPUTS),
    **named("pages", "pages/test_tokens", _TOKENS),
    **named(
        "pages",
        "pages/test_rest_framework",
        {
            "no body that is made of `data`": (
                "makes_of_the_data",
                RESPONSES,
                "if self._has_data and",
                "if False and",
            )
        },
    ),
    **named("pages", "pages/test_following", _PAGES),
    **named("pages", "pages/test_telling_why", _TALLY),
    **named("following", "groups/test_follow_reads", _VALUES),
}
