"""The README's quick start, word for word, in a new project. Only Redis's address is ours."""

import os
import re
import subprocess
import sys

import pytest

from tests.support import ROOT

README = (ROOT / "README.md").read_text()


def block(start):
    (found,) = [each for each in re.findall(r"```\w+\n(.*?)```", README, re.S) if each.startswith(start)]
    return found


@pytest.mark.slow
@pytest.mark.only("sqlite")
def test_the_quick_start(tmp_path, own_redis):
    import django_redis_index

    home = os.path.dirname(os.path.dirname(django_redis_index.__file__))
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])

    def run(command, code=None):
        variables = {"PATH": path, "PYTHONPATH": home}
        done = subprocess.run(
            command, shell=True, cwd=tmp_path, env=variables, input=code, capture_output=True, text=True
        )
        assert (done.returncode, done.stderr) == (0, ""), done.stdout
        return done.stdout

    run("python -m django startproject mysite . && python manage.py startapp shop")
    settings, replaced = re.subn(r"redis://[^\"]+", own_redis.url, block("# settings.py"))
    assert replaced == 1
    with open(tmp_path / "mysite/settings.py", "a") as file:
        file.write(f'INSTALLED_APPS += ["shop"]\n{settings}')
    (tmp_path / "shop/models.py").write_text(block("# shop/models.py"))
    assert "shop.Product: 0 rows" in run(block("python manage.py"))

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
