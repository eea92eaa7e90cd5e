"""pretix: a ticket shop with quotas, orders and an event series, and SQL that is much annotated."""

import os
from datetime import timedelta
from importlib import import_module

from tests.sites.applications import in_turn, words

REQUIREMENTS = ["pretix==2026.10.1"]
DATABASE = "postgresql"
PAGES = 150
_EVENT = "/api/v1/organizers/hall/events/fair"
_API = [
    "items",
    "categories",
    "quotas",
    "orders",
    "orderpositions",
    "vouchers",
    "checkinlists",
    "invoices",
    "transactions",
]
START = {
    "anonymous": [
        "/hall/",
        "/hall/fair/",
        "/hall/tours/",
        "/hall/fair/widget/product_list",
        "/hall/?style=calendar",
    ],
    "admin": [
        "/control/",
        "/control/organizer/hall/",
        *(
            f"/control/event/hall/{path}/"
            for path in ("fair", "fair/orders", "fair/items", "tours/subevents")
        ),
    ],
    "api": ["/api/v1/organizers/hall/events/", *(f"{_EVENT}/{name}/" for name in _API)],
}
OUTSIDE_EDIT = (
    "UPDATE pretixbase_item SET name = '{text}', default_price = default_price + 1 WHERE id % 3 = 0"
)
CLOCKS = [r'data-="[\d.]+"', r"(?<=theme\.css\?version=)[\w-]+"]
_TOKEN = "0123456789abcdef" * 4


def settings(folder, database, cache_url):
    """With no cache or broker configured, pretix uses none."""
    os.environ |= {
        "DATA_DIR": str(folder),
        "PRETIX_CONFIG_FILE": os.devnull,
        "PRETIX_DATABASE_BACKEND": "postgresql",
        "PRETIX_PRETIX_URL": "http://testserver",
    }
    return vars(import_module("pretix.settings")) | {"DATABASES": {"default": database}}


def fill():
    from django.utils.timezone import now
    from django_scopes import scopes_disabled
    from pretix.base.models import Organizer, User
    from pretix.base.settings import GlobalSettingsObject

    from tests.sites.inside.browser import Browser

    GlobalSettingsObject().settings.update_check_perform = False
    with scopes_disabled():
        organizer = Organizer.objects.create(
            name="The Hall", slug="hall", plugins="pretix.plugins.banktransfer"
        )
        team = organizer.teams.create(
            name="All", all_events=True, all_event_permissions=True, all_organizer_permissions=True
        )
        team.members.add(User.objects.create_user("admin@example.com", "unused"))
        team.tokens.create(name="Test", token=_TOKEN)
        fair, tours = _create_event(organizer, "fair"), _create_event(organizer, "tours", has_subevents=True)
        fair.quotas.create(name="Hall", size=400).items.set(fair.items.all())
        fair.checkin_lists.create(name="Door", all_products=True)
        for day in range(12):
            tour = tours.subevents.create(
                name=words(day), date_from=now() + timedelta(days=day + 2), active=True
            )
            tours.quotas.create(name="Group", size=day, subevent=tour).items.set(tours.items.all())
        for number in range(20):
            fair.vouchers.create(tag=words(number % 3, 1), block_quota=True, item=fair.items.first())
    api = visitors(Browser)["api"]
    for number in range(110):
        _order(api, number, words(number, 2))


def _create_event(organizer, slug, **options):
    from django.utils.timezone import now

    plugins = ",".join(
        f"pretix.plugins.{name}" for name in ("banktransfer", "sendmail", "statistics", "reports")
    )
    start = now() + timedelta(days=30)
    event = organizer.events.create(
        name=slug.title(), slug=slug, date_from=start, live=True, is_public=True, plugins=plugins, **options
    )
    event.settings.invoice_generate = "True"
    event.settings.payment_banktransfer__enabled = True
    tax = event.tax_rules.create(name="VAT", rate=19)
    for group in range(3):
        category = event.categories.create(name=words(group, 1), position=group)
        for number in range(group * 3, group * 3 + 3):
            event.items.create(
                name=words(number), category=category, default_price=number + 5, tax_rule=tax, position=number
            )
    event.questions.create(question="Diet", type="S").items.set(event.items.all())
    return event


def _order(api, number, name):
    person = {"_scheme": "full", "full_name": name}
    positions = [
        {"item": (number + each) % 8 + 1, "attendee_name_parts": person} for each in range(number % 3 + 1)
    ]
    return api.send(
        "post",
        f"{_EVENT}/orders/",
        email=f"buyer{number}@example.com",
        status="p" if number % 3 else "n",
        payment_provider="banktransfer",
        invoice_address={"name_parts": person, "country": "DE"},
        positions=positions,
    )


def visitors(browser):
    from pretix.base.models import User

    return {
        "admin": browser(User.objects.get(email="admin@example.com")),
        "api": browser(headers={"Authorization": f"Token {_TOKEN}"}),
    }


def edit_with_site(visitors, text):
    visitors["admin"].submit("/control/event/hall/fair/categories/1/", name_0=text)
    visitors["api"].send("patch", f"{_EVENT}/items/2/", name={"en": text})
    order = _order(visitors["api"], 3, text)
    visitors["api"].send("post", f"{_EVENT}/orders/{order['code']}/mark_paid/", send_email=False)


def edit_with_orm(text):
    from django_scopes import scopes_disabled
    from pretix.base.models import Event

    with scopes_disabled():
        fair = Event.objects.get(slug="fair")
        fair.settings.frontpage_text = text
        fair.quotas.get().items.add(fair.items.create(name=text, default_price=1))
        fair.quotas.update(size=260)
        fair.vouchers.filter(tag=words(0, 1)).delete()


def edit_row(number):
    from django_scopes import scopes_disabled
    from pretix.base.models import Order

    with scopes_disabled():
        order = in_turn(Order.objects.all(), number)
        order.comment += " Edited."
        order.save(update_fields=["comment"])
