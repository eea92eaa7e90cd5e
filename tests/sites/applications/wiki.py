"""django-wiki: trees of MPTT, revisions, generic relations and inherited models."""

from tests.sites.applications import admin_and_member, create_users, in_turn, project, words

REQUIREMENTS = ["wiki==0.13.0", "django>=6.0,<6.1", "psycopg[binary]"]
DATABASE = "postgresql"
OTHER_DATABASE = "mariadb"
PAGES = 150
URLS = {"notifications/": "django_nyt.urls", "": "wiki.urls"}
START = {
    "anonymous": ["/", "/topic-1/", "/topic-1/page-1/", "/_dir/", "/_search/?query=cedar"],
    "member": ["/topic-2/", "/topic-1/_history/", "/topic-1/_dir/", "/notifications/json/get/"],
    "admin": ["/topic-1/", "/topic-2/_settings/", "/_plugin/globalhistory/", "/admin/"],
}
OUTSIDE_EDIT = "UPDATE wiki_articlerevision SET title = concat('{text} ', id) WHERE article_id % 4 = 2"
OPEN_ORDERS = {r"/admin/wiki\w*/\w+/(add|\d+/change)/": "Article has no ordering, and fills a dropdown."}
AVOIDED = ["/_plugin/notifications/"]  # each GET makes another of the user's settings the default
visitors = admin_and_member


def settings(folder, database, cache_url):
    plugins = [
        "attachments",
        "editsection",
        "globalhistory",
        "help",
        "images",
        "links",
        "macros",
        "notifications",
    ]
    apps = [
        "django_nyt",
        "mptt",
        "sekizai",
        "sorl.thumbnail",
        "wiki",
        *(f"wiki.plugins.{name}" for name in plugins),
    ]
    processors = ["sekizai.context_processors.sekizai"]
    return project(
        folder, database, apps, [], processors, WIKI_REVISIONS_PER_MINUTES=999, WIKI_REVISIONS_PER_HOUR=999
    )


def fill():
    from django.core.files.base import ContentFile
    from wiki.models import URLPath
    from wiki.plugins.attachments.models import Attachment, AttachmentRevision

    users = create_users(8)
    root = URLPath.create_root(title="Handbook", content="[Begin](wiki:/topic-1)")
    for number in range(1, 13):
        content = f"[TOC]\n\n# {words(number)}\n\n[article_list depth:2]\n\n[Next](wiki:/topic-{number + 1})"
        topic = URLPath.create_urlpath(root, f"topic-{number}", title=f"Topic {number}", content=content)
        for page in range(1, 19):
            owner, title = users[page % len(users)], f"{words(number * page)} {number}.{page}"
            rights = {"owner": owner, "other_read": page % 5 > 0}
            path = URLPath.create_urlpath(
                topic, f"page-{page}", title=title, article_kwargs=rights, user=owner
            )
            _revise(path.article, content=f"## {title}\n\n{words(page, 40)}", user=users[number % len(users)])
        attachment = Attachment.objects.create(article=topic.article, original_filename="notes.txt")
        attachment.articles.add(topic.article)
        AttachmentRevision.objects.create(attachment=attachment, file=ContentFile(words(number), "notes.txt"))


def _revise(article, **changes):
    from wiki.models import ArticleRevision

    revision = ArticleRevision()
    revision.inherit_predecessor(article)
    for name, value in changes.items():
        setattr(revision, name, value)
    article.add_revision(revision)


def edit_with_site(visitors, text):
    from django.utils.text import slugify

    visitors["admin"].submit("/topic-1/_edit/", title=text, content=f"{text}\n\n[article_list]", save="1")
    visitors["member"].submit("/topic-1/_create/", title=f"{text} anew", slug=slugify(text))


def edit_with_orm(text):
    from wiki.models import Article, URLPath

    _revise(URLPath.get_by_path("topic-1/page-1/").article, title=text)
    URLPath.get_by_path("topic-2/page-3/").move_to(URLPath.get_by_path("topic-1/page-1/"))
    URLPath.get_by_path("topic-3/").delete_subtree()
    Article.objects.filter(owner__username="user2").update(other_read=False)


def edit_row(number):
    from wiki.models import Article

    revision = in_turn(Article.objects.all(), number).current_revision
    revision.content += "\n\nEdited."
    revision.save()
