"""django CMS with its usual plugins: a page tree in two languages, versions, aliases and a REST API."""

from tests.sites.applications import admin_and_member, create_users, in_turn, project, words

REQUIREMENTS = [
    "django-cms==5.1.3",
    "djangocms-alias==3.2.0",
    "djangocms-link==5.2.0",
    "djangocms-rest==1.2.0",
    "djangocms-text==1.0.2",
    "djangocms-versioning==2.8.0",
    "django-filer",
    "django>=6.0,<6.1",
    "psycopg[binary]",
]
DATABASE = "postgresql"
OTHER_DATABASE = "mariadb"
PAGES = 180
URLS = {"api/": "djangocms_rest.urls", "": "cms.urls"}
_API = [
    "languages/",
    "en/pages-tree/",
    "de/pages-list/",
    "en/pages/section-1/",
    "en/menu/",
    "en/page_search/?q=cedar",
]
START = {
    "anonymous": ["/", "/section-1/", "/section-1/page-1/", *(f"/api/{path}" for path in _API)],
    "member": ["/section-2/", "/section-2/page-5/"],
    "admin": ["/section-1/", "/admin/", "/admin/cms/pagecontent/", "/admin/cms/pagecontent/get-tree/?site=1"],
}
OUTSIDE_EDIT = "UPDATE djangocms_text_text SET body = '<p>{text}</p>'"
# The filtered page tree shows whichever of a page's versions comes last in a prefetch without an order.
AVOIDED = [r"^/admin/cms/pagecontent/\?"]
visitors = admin_and_member
_TEMPLATE = """{% load cms_tags menu_tags sekizai_tags djangocms_alias_tags %}<html>
<head><title>{% page_attribute "page_title" %}</title>{% render_block "css" %}</head>
<body>{% cms_toolbar %}<ul>{% show_menu 0 100 0 1 %}</ul>{% show_breadcrumb %}
{% placeholder "content" %}{% placeholder "aside" inherit %}{% static_alias "footer" %}
{% render_block "js" %}</body></html>"""


def settings(folder, database, cache_url):
    (folder / "templates").mkdir(exist_ok=True)
    if not (template := folder / "templates/page.html").exists():
        template.write_text(_TEMPLATE)
    plugins = [f"djangocms_{name}" for name in ("alias", "link", "rest", "text", "versioning")]
    middleware = ["user.CurrentUser", "page.CurrentPage", "toolbar.Toolbar", "language.LanguageCookie"]
    return project(
        folder,
        database,
        [
            "cms",
            "menus",
            "treebeard",
            "sekizai",
            "parler",
            "easy_thumbnails",
            "filer",
            "rest_framework",
            *plugins,
        ],
        [f"cms.middleware.{name}Middleware" for name in middleware],
        ["sekizai.context_processors.sekizai", "cms.context_processors.cms_settings"],
        LANGUAGE_CODE="en",
        LANGUAGES=[("en", "English"), ("de", "German")],
        CMS_TEMPLATES=[("page.html", "Page")],
        CMS_PERMISSION=True,
    )


def fill():
    from cms.api import add_plugin
    from django.db import transaction
    from djangocms_alias.models import Alias, AliasContent, Category

    admin, *_ = create_users(4)
    home = _create_page("Home", "home", admin)
    with transaction.atomic():
        home.set_as_homepage()
    for number in range(1, 7):
        section = _create_page(f"Section {number}", f"section-{number}", admin, link=home)
        for page in range(1, 7):
            _create_page(
                words(number * page), f"page-{page}", admin, section, parent=section, login_required=page == 5
            )
    alias = Alias.objects.create(category=Category.objects.create(name="Parts"), static_code="footer")
    footer = AliasContent.objects.with_user(admin).create(alias=alias, name="Footer", language="en")
    add_plugin(footer.placeholder, "TextPlugin", "en", body=f"<p>{words(1, 9)}</p>")
    footer.versions.get().publish(admin)


def _create_page(title, slug, user, link=None, **options):
    from cms.api import add_plugin, create_page, create_page_content

    shared = {"slug": slug, "created_by": user, "in_navigation": True}
    page = create_page(title, "page.html", "en", **shared, **options)
    create_page_content("de", f"{title} (de)", page, template="page.html", **shared)
    for content in page.pagecontent_set(manager="admin_manager").all():
        placeholder = content.rescan_placeholders()["content"]
        for number in range(3):
            add_plugin(
                placeholder, "TextPlugin", content.language, body=f"<p>{words(page.pk + number, 30)}</p>"
            )
        if link:
            target = {"internal_link": f"cms.page:{link.pk}"}
            add_plugin(placeholder, "LinkPlugin", content.language, name="Up", link=target)
        content.versions.get().publish(user)
    return page


def edit_with_site(visitors, text):
    from cms.models import PageContent

    contents = PageContent.admin_manager.filter(language="en", page__urls__path="section-1").distinct()
    versions = "/admin/djangocms_versioning/pagecontentversion"
    visitors["admin"].press(f"{versions}/{contents.latest('pk').versions.get().pk}/edit-redirect/")
    draft = contents.latest("pk")
    visitors["admin"].submit(f"/admin/cms/pagecontent/{draft.pk}/change/?language=en", title=text)
    visitors["admin"].press(f"{versions}/{draft.versions.get().pk}/publish/")


def edit_with_orm(text):
    from cms.models import Page
    from django.contrib.auth.models import User
    from django.db import transaction

    def page(path):
        return Page.objects.get(urls__path=path, urls__language="en")

    _create_page(text, "new", User.objects.get(username="admin"), parent=page("section-1"))
    with transaction.atomic():
        page("section-3").move_page(page("section-1"), "first-child")
        page("section-4").delete()


def edit_row(number):
    from djangocms_text.models import Text

    text = in_turn(Text.objects.all(), number)
    text.body += "<p>Edited.</p>"
    text.save()
