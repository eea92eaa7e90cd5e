"""Every word of our pages reaches a translator."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from django.template.loader import render_to_string
from django.utils import translation
from django.utils.html import strip_tags

import django_redis_index
from tests.apps.store.models import Product
from tests.support import build, need
from tests.support.admin_site import (
    PRODUCTS,
    STATUS,
    act,
    list_only_products,
    open_site,
    run,
    spoil,
    wait_for_jobs,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def bracketed(settings, tmp_path):
    """A language that puts each of our strings in «», made with makemessages as a translator would."""
    need("xgettext")
    copy = shutil.copytree(Path(django_redis_index.__file__).parent, tmp_path / "package")
    (copy / "locale").mkdir(exist_ok=True)
    make = [sys.executable, "-P", "-m", "django", "makemessages", "--locale=de", "--no-wrap"]
    without_settings = {name: value for name, value in os.environ.items() if name != "DJANGO_SETTINGS_MODULE"}
    subprocess.run(make, cwd=copy, env=without_settings, check=True)
    catalogue = copy / "locale/de/LC_MESSAGES/django.po"
    source = catalogue.read_text("utf-8")
    source = re.sub(r'msgid "(.+)"\nmsgstr ""', r'msgid "\1"\nmsgstr "«\1»"', source)
    source = re.sub(r'(msgid_plural "(.+)")\n.*\n.*', r'\1\nmsgstr[0] "«\2»"\nmsgstr[1] "«\2»"', source)
    catalogue.write_text(source, "utf-8")
    subprocess.run([need("msgfmt"), "-f", "-o", catalogue.with_suffix(".mo"), catalogue], check=True)
    settings.LOCALE_PATHS, settings.LANGUAGE_CODE = [copy / "locale"], "de"
    with translation.override("de"):
        yield


def untranslated(html):
    rest, found = strip_tags(html.split('id="content-main">')[-1].replace("<", " <")), 1
    assert "«" in rest
    while found:
        rest, found = re.subn("«[^«»]*»", " ", rest)
    return set(re.findall(r"[A-Za-z][\w.]+", re.sub(r"&\w+;", " ", rest)))


def test_only_names_and_values_are_left_untranslated(bracketed, settings, monkeypatch):
    boss, product = open_site(settings), Product.objects.create(sku="1", name="1")
    list_only_products(monkeypatch)
    build(Product)
    spoil(product, '"1","1"', '"1","2"')
    names = {
        "SQL",
        "Redis",
        "store.Product",
        "public.store.Product",
        "default",
        "other",
        "pk",
        "null",
        "Bytes",
        "KB",
        "MB",
    }
    names |= {name for each in Product._meta.get_fields() for name in (each.name, f"{each.name}_id")}
    names |= {"SetIndex", "SortedIndex", "UniqueIndex", "Leaderboard", "sum"}

    run(boss, "check")
    wait_for_jobs()
    read = {"model": "store.Product", "using": "default", "ms": 1}
    for html in (
        boss.get(STATUS).text,
        re.sub(r"\d+T[\d:.]+Z?", "", boss.get(f"{PRODUCTS}{product.pk}/redis/").text),
        act(boss, "redis_check", [product])[0][1],
        act(boss, "redis_resync", [product])[0][1],
        render_to_string("django_redis_index/panel.html", {"reads": [read], "unlisted": 2}),
    ):
        assert untranslated(html) - names == set()
    assert "«Resync selected products to Redis»" in boss.get(PRODUCTS).text
    assert "«Compare with Redis»" in boss.get(f"{PRODUCTS}{product.pk}/change/").text
