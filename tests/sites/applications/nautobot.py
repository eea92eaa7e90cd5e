"""Nautobot: some 200 models with UUID keys, tree queries, JSON, binary addresses and a second alias."""

import os
import sys

from tests.sites.applications import in_turn

REQUIREMENTS = ["nautobot==3.3.0", "factory-boy==3.3.3"]
DATABASE = "postgresql"
PAGES = 120
_LISTS = ["dcim/devices", "dcim/locations", "ipam/prefixes", "circuits/circuits", "tenancy/tenants"]
START = {
    "anonymous": ["/login/"],
    "admin": ["/", "/admin/", "/search/?q=an", *(f"/{name}/" for name in _LISTS)],
    "tables": [f"/{name}/" for name in _LISTS],
    "api": [
        "/api/",
        "/api/tenancy/tenants/?sort=name&limit=100",
        *(f"/api/{name}/?depth=1&limit=10" for name in _LISTS),
    ],
}
OUTSIDE_EDIT = "UPDATE tenancy_tenant SET description = '{text}'"
CLOCKS = [r'(?<=text-center">)\s+[\d-]{10} \d\d:\d\d']  # in the footer
_TOKEN = "0123456789" * 4


def settings(folder, database, cache_url):
    os.environ |= {"NAUTOBOT_ROOT": str(folder), "NAUTOBOT_INSTALLATION_METRICS_ENABLED": "False"}
    from nautobot.core.cli import load_settings

    path = folder / f"nautobot_config_{os.getpid()}.py"
    path.write_text(
        "from nautobot.core.settings import *\n"
        f"DATABASES = {{'default': {database!r}}}\n"
        f"CACHES['default']['LOCATION'] = {cache_url!r}\n"
        "CELERY_BROKER_URL = 'memory://'\n"
    )
    load_settings(str(path))
    return vars(sys.modules["nautobot_config"])


def fill():
    from django.core.management import call_command
    from nautobot.users.models import Token, User

    call_command("remove_stale_contenttypes", interactive=False, include_stale_apps=True)
    call_command("generate_test_data", seed="sites", interactive=False)
    Token.objects.create(user=User.objects.create_superuser("admin", "admin@example.com"), key=_TOKEN)


def visitors(browser):
    from nautobot.users.models import User

    admin = User.objects.get(username="admin")
    return {
        "admin": browser(admin),
        "tables": browser(admin, {"HX-Request": "true"}),  # a list's rows are loaded after its page
        "api": browser(headers={"Authorization": f"Token {_TOKEN}", "Accept": "application/json"}),
    }


def edit_with_site(visitors, text):
    from nautobot.dcim.models import Device
    from nautobot.tenancy.models import Tenant

    visitors["admin"].submit(f"/tenancy/tenants/{Tenant.objects.first().pk}/edit/", description=text)
    visitors["api"].send("post", "/api/tenancy/tenants/", name=text)
    visitors["api"].send(
        "patch", f"/api/dcim/locations/{Device.objects.first().location_id}/", description=text
    )


def edit_with_orm(text):
    from nautobot.circuits.models import Circuit
    from nautobot.extras.models import Status, Tag
    from nautobot.ipam.models import Prefix
    from nautobot.tenancy.models import Tenant

    tenant = Tenant.objects.create(name=text)
    tenant.tags.add(*Tag.objects.get_for_model(Tenant)[:2])
    Circuit.objects.filter(tenant=None).update(tenant=tenant)
    Prefix.objects.create(
        prefix="10.0.0.0/12", type="container", status=Status.objects.get_for_model(Prefix)[0]
    )


def edit_row(number):
    from nautobot.dcim.models import Device

    device = in_turn(Device.objects.all(), number)
    device.comments += " Edited."
    device.save()
