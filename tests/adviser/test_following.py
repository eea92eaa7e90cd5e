"""Each kind of advice is followed to the letter. The site is started anew for each visit."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from time import sleep

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.only("sqlite")]

MANAGE = "python manage.py "
#: By view: a word of the advice on it, and the change to the code that this asks for.
EDITS = {
    "searched": ("repeat that condition", "filter(sku__", "filter(listed=True, sku__"),
    "unsliced": ("slice or paginate", '"stars", "pk"))[:5]', '"stars", "pk")[:5])'),
    "tied": ('with "pk"', 'order_by("stars")[:5]', 'order_by("stars", "pk")[:5]'),
    "repeated": (".distinct()", "flat=True)[:900]", 'flat=True).distinct().order_by("pk")[:900]'),
    "unknown_sql": (
        "after the reads",
        '    connection.cursor().execute("PRAGMA user_version = 1")\n    return tags()',
        '    return (tags(), connection.cursor().execute("PRAGMA user_version = 1"))[0]',
    ),
    "many_writes": (
        "make them together",
        "[Visit.objects.create() and Tag.objects.get(pk=1).pk for _ in range(8)]",
        "Visit.objects.bulk_create([Visit() for _ in range(8)]) and [Tag.objects.get(pk=1).pk] * 8",
    ),
    "found_or_made": (
        "filter(...).first()",
        "Tag.objects.get_or_create(pk=1)[0].pk",
        "(Tag.objects.filter(pk=1).first() or Tag.objects.get_or_create(pk=1)[0]).pk",
    ),
    "collect": ("@read_scope()", "def collect(", "@read_scope()\ndef collect("),
    "with_cookie": ("Set that cookie in another request", '    response.set_cookie("seen", "1")\n', ""),
}


class Site:
    def __init__(self, folder, redis):
        self.folder = Path(shutil.copytree(Path(__file__).parent / "site", folder / "site"))
        self._environment = os.environ | {"DJANGO_SETTINGS_MODULE": "settings", "SITE_REDIS": redis.url}

    def python(self, *arguments):
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=self.folder,
            env=self._environment,
            input="yes\n",
            text=True,
            capture_output=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def manage(self, *commands):
        return self.python("use.py", "manage", *commands)

    def visit(self, *views):
        return json.loads(self.python("use.py", "visit", *views))

    def advice(self):
        return {each["title"]: each for each in json.loads(self.manage("redis_index_advise --json"))["todo"]}

    def edit(self, file, old, new):
        text = (self.folder / file).read_text()
        assert text.count(old) == 1, old
        (self.folder / file).write_text(text.replace(old, new))

    def paste(self, step):
        text, code = step["text"], step["code"]
        if "end of your settings" in text:
            with open(self.folder / "settings.py", "a") as file:
                file.write(f"\n{code}\n")
        elif "top of the file" in text:
            self.edit("shop/models.py", "from django.db import", f"{code}\nfrom django.db import")
        elif found := re.search(r"`RedisIndex` of `shop.models.(\w+)`|`Meta.indexes` of shop.(\w+)", text):
            before, name, rest = (
                (self.folder / "shop/models.py").read_text().partition(f"class {found[1] or found[2]}(")
            )
            if found[1]:
                rest = rest.replace("RedisIndex:\n", f"RedisIndex:\n        {code}\n", 1)
            else:
                rest = rest.replace("indexes = []", f"indexes = [{code}]", 1)
            (self.folder / "shop/models.py").write_text(f"{before}{name}{rest}")

    def follow(self, todos, run=True):
        """All the code first, as in one deploy, and then each command once."""
        steps = [step for todo in todos for step in todo["steps"]]
        for step in steps:
            self.paste(step)
        lines = (line for step in steps for line in step["code"].splitlines())
        if run:
            self.manage(
                *(line.removeprefix(MANAGE) for line in dict.fromkeys(lines) if line.startswith(MANAGE))
            )


def words(todo):
    return " ".join([todo["title"], *(each["text"] for each in todo["steps"])])


def test_each_kind_of_advice_has_the_effect_that_it_promises(tmp_path, own_redis):
    site = Site(tmp_path, own_redis)
    site.manage("makemigrations shop outside", "migrate")
    site.python("use.py", "fill")
    assert "shop.Product: only watched" in site.manage("redis_index_reindex")
    before = site.visit()
    assert [name for name, sources in before.items() if sources in (["indexes"], "hit")] == ["indexed"]

    advice = site.advice()
    seconds = [each["seconds"] for each in advice.values()]
    assert seconds == sorted(seconds, reverse=True)
    for view, (said, old, new) in EDITS.items():
        (todo,) = [
            each for each in advice.values() if re.search(rf"(shop\.views\.|/page/){view}\b", words(each))
        ]
        assert said in words(todo)
        site.edit("shop/views.py", old, new)
    assert (
        'TextIndex("sku")'
        in advice["Change a query of shop.Article in shop.views.keys()"]["steps"][2]["code"]
    )
    assert "requests with a session fail" in advice["Keep the sessions in Django's cache"]["obstacles"][0]
    assert '"rows": False' in advice["Watch outside.Reading"]["steps"][0]["code"]

    # Whoever pastes the code and only restarts is told what is left.
    large = advice.pop("Mirror shop.Product")
    assert "100,500 rows" in words(large) and large["bytes"] > 1_000_000
    site.follow([large], run=False)
    site.follow([each for each in advice.values() if each["kind"] != "btree"])
    advice = site.advice()
    assert "Mirror shop.Product" not in advice
    assert "--estimate" in advice["Build the mirror of shop.Product"]["steps"][0]["code"]
    site.follow([advice["Build the mirror of shop.Product"]])
    after = site.visit()
    assert (after.pop("banner"), after.pop("with_cookie"), after.pop("session")) == ("hit", "hit", [])
    assert {name: sources for name, sources in after.items() if "sql" in sources or not sources} == {}
    assert all(after[name] == ["indexes"] for name in ("large", "unmirrored", "searched", "unsliced", "tied"))
    assert not {"declare", "build", "sessions", "remove"} & {each["kind"] for each in site.advice().values()}

    site.python("use.py", "live", *"1 2 3 4 5 6 7 8 0".split())  # noqa: SIM905
    advice = {title: each for title, each in site.advice().items() if each["kind"] in ("remove", "btree")}
    assert set(advice) == {
        "Remove an unused index from shop.Review",
        "Stop mirroring shop.Archive",
        "Take the rows of shop.Coupon out of Redis",
        "Take the rows of shop.Draft out of Redis",
        "Give the table of shop.Review an index in the database",
    }
    assert "on 9 days, on which the site made 12," in advice["Stop mirroring shop.Archive"]["gain"]
    assert "`indexes`" in words(advice["Take the rows of shop.Draft out of Redis"])
    site.edit("shop/models.py", '        indexes = [SetIndex("state")]\n', "")
    site.follow(advice.values())
    states = {each["model"]: each for each in json.loads(site.manage("redis_index_status --json"))}
    assert "shop.Archive" not in states and states["shop.Draft"]["keeps"] == "watched"
    assert 'SortedIndex("length")' not in states["shop.Review"]["memory"]
    assert site.visit("indexed") == {"indexed": ["indexes"]}

    site.python("use.py", "flood"), sleep(1)
    assert site.visit(*["large"] * 4) == {"large": ["sql"]}
    assert site.advice()["Run the worker"]["steps"][0]["code"] == "python manage.py redis_index_worker"
    site.manage("redis_index_worker --once")
    assert site.visit("large") == {"large": ["indexes"]}
