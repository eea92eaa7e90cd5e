"""The README's quick start, word for word, in a new project. Only Redis's address is ours."""

import os
import re
import subprocess
import sys
from textwrap import dedent

import pytest

from tests.support import ROOT

README = (ROOT / "README.md").read_text()


def block(start):
    (found,) = [each for each in re.findall(r"```\w+\n(.*?)```", README, re.S) if each.startswith(start)]
    return found


SITE = {
    "shop/models.py": """
from django.db import models

class Maker(models.Model):
    name = models.CharField(max_length=20)

class Item(models.Model):
    maker = models.ForeignKey(Maker, models.CASCADE)
    price = models.IntegerField()
""",
    "mysite/urls.py": """
from django.http import HttpResponse
from django.urls import path
from shop.models import Item

def item(request, pk):
    found = Item.objects.get(pk=pk)
    return HttpResponse(f"{found.maker.name} {found.price} {Item.objects.filter(price__gt=pk).count()}")

urlpatterns = [path("<int:pk>/", item)]
""",
    "fill.py": """
Maker.objects.create(name="m")
Item.objects.bulk_create(map(Item, range(1, 301), [1] * 300, range(300)))
""",
    "visit.py": """
from django.db import connection
from django.test import Client

sent = []
with connection.execute_wrapper(lambda execute, sql, *rest: sent.append(sql) or execute(sql, *rest)):
    pages = [Client(SERVER_NAME="localhost").get(f"/{pk}/").text for pk in [1, 2, 3, 1, 2, 3]]

print(pages, len(sent))
""",
}


@pytest.fixture
def run(tmp_path):
    """Runs a command in a new project that has the app "shop"."""
    import django_redis_index

    home = os.path.dirname(os.path.dirname(django_redis_index.__file__))
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])

    def call(command):
        variables = {"PATH": path, "PYTHONPATH": home}
        done = subprocess.run(
            command, shell=True, cwd=tmp_path, env=variables, capture_output=True, text=True
        )
        assert (done.returncode, done.stderr) == (0, ""), done.stdout
        return done.stdout

    call("python -m django startproject mysite . && python manage.py startapp shop")
    call("""echo 'INSTALLED_APPS += ["shop"]' >> mysite/settings.py""")
    return call


def add_settings(folder, server, more=""):
    settings, replaced = re.subn(r"redis://[^\"]+", server.url, block("# settings.py"))
    assert replaced == 1
    with open(folder / "mysite/settings.py", "a") as file:
        file.write(settings + more)


@pytest.mark.slow
@pytest.mark.only("sqlite")
def test_an_existing_site_goes_quiet(run, tmp_path, own_redis):
    def visit(script):
        return run(f"python manage.py shell -v0 < {script}").strip().rpartition(" ")[::2]

    for name, text in SITE.items():
        (tmp_path / name).write_text(text)
    run("python manage.py makemigrations && python manage.py migrate && python manage.py shell < fill.py")
    pages, statements = visit("visit.py")
    assert statements == "18"

    add_settings(tmp_path, own_redis)
    assert "shop.Item: 300 rows" in run(block("python manage.py migrate"))
    assert visit("visit.py") == (pages, statements)
    assert "too few to go by" in run(block("python manage.py redis_index_advise"))
    (tmp_path / "day.py").write_text(SITE["visit.py"].replace("[1, 2, 3, 1, 2, 3]", "[4, 5] * 170"))
    assert visit("day.py")[1] == "1020"
    verdict, compared, differed, served, *_ = run(block("python manage.py redis_index_advise")).splitlines()
    assert verdict.endswith('you can switch on: remove "SHADOW".')
    assert [each.split(":")[1].split()[0] for each in (compared, differed, served)] == ["1,033", "0", "99.5%"]

    with open(tmp_path / "mysite/settings.py", "a") as file:
        file.write(block("REDIS_INDEX |="))
    assert visit("visit.py")[0] == pages  # each shape is compared once more
    with open(tmp_path / "mysite/settings.py", "a") as file:
        file.write('del REDIS_INDEX["VERIFY"]\n')  # so that no statement below is left to chance
    assert visit("visit.py") == (pages, "0")
    (tmp_path / "new.py").write_text(SITE["visit.py"].replace("[1, 2, 3, 1, 2, 3]", "range(6, 16)"))
    assert visit("new.py")[1] != "0"  # no cache has seen these values
    advice = run(block("python manage.py redis_index_advise"))
    code = re.search(r"end of your settings.\n(.*?)\n +Step 2", advice, re.S)[1]

    with open(tmp_path / "mysite/settings.py", "a") as file:
        file.write(dedent(code))
    run(re.search("python manage.py redis_index_reindex.*", advice)[0])
    assert visit("visit.py") == (pages, "0")

    with open(tmp_path / "mysite/settings.py", "a") as file:
        file.write(block("MIDDLEWARE +="))
    assert visit("visit.py") == (pages, "0")
    (tmp_path / "status.py").write_text(SITE["visit.py"].replace(".text for", '["Cache-Status"] for'))
    assert visit("status.py")[0].count("; hit;") == 6


@pytest.mark.slow
@pytest.mark.only("sqlite")
def test_the_quick_start_for_single_queries(run, tmp_path, own_redis):
    add_settings(tmp_path, own_redis, 'del REDIS_INDEX["MODELS"], REDIS_INDEX["SHADOW"], MIDDLEWARE[0]\n')
    (tmp_path / "shop/models.py").write_text(block("# shop/models.py"))
    assert "shop.Product: 0 rows" in run(block("python manage.py makemigrations"))

    check = "assert [each.sku for each in page.redis_required()] == ['A-1']\n"
    (tmp_path / "typed.py").write_text(block("# python manage.py shell") + check)
    *_, plan, top = run("python manage.py shell < typed.py").splitlines()
    assert plan.startswith("Redis: ")
    assert top == "[('red', 1)]"


@pytest.mark.only("sqlite")
def test_every_link_in_the_manual_leads_somewhere():
    pages = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *ROOT.glob("docs/*.md")]
    links = [
        (page, link) for page in pages for link in re.findall(r"\]\((?!http)([^)\s]+)\)", page.read_text())
    ]
    assert len(links) > 30
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), (page.name, link)
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
            assert anchor in anchors, (page.name, link)
