"""django-helpdesk, on MariaDB: reports, feeds, a knowledge base and a REST API."""

from tests.sites.applications import admin_and_member, create_users, in_turn, project, words

REQUIREMENTS = ["django-helpdesk==2.6.1", "django>=6.1,<6.2", "mysqlclient"]
DATABASE = "mariadb"
OTHER_DATABASE = "postgresql"
PAGES = 150
URLS = {"": "helpdesk.urls"}
START = {
    "anonymous": ["/", "/kb/", "/kb/category-1/"],
    "member": ["/dashboard/", "/tickets/7/", "/tickets/", "/reports/", "/api/user_tickets/"],
    "admin": ["/tickets/7/", "/tickets/8/", "/kanban/", "/rss/", "/api/", "/api/tickets/7/", "/admin/"],
}
OUTSIDE_EDIT = "UPDATE helpdesk_ticket SET title = '{text}', priority = 1 WHERE id % 20 = 7"
visitors = admin_and_member


def settings(folder, database, cache_url):
    api = {"DEFAULT_PAGINATION_CLASS": "rest_framework.pagination.PageNumberPagination", "PAGE_SIZE": 20}
    apps = ["rest_framework", "helpdesk"]
    return project(
        folder, database, apps, HELPDESK_TEAMS_MODE_ENABLED=False, REST_FRAMEWORK=api, LOGIN_URL="/login/"
    )


def fill():
    from helpdesk import models

    users = create_users(8, is_staff=True)
    queues = [
        models.Queue.objects.create(title=words(n, 2), slug=f"queue-{n}", allow_public_submission=n < 3)
        for n in range(5)
    ]
    for number in range(4):
        category = models.KBCategory.objects.create(
            name=words(number), title=words(number), slug=f"category-{number}"
        )
        for item in range(6):
            text = words(number + item)
            models.KBItem.objects.create(category=category, title=text, question=text, answer=words(item, 30))
    field = models.CustomField.objects.create(name="room", label="Room", data_type="varchar", max_length=40)
    for number in range(1, 261):
        ticket = models.Ticket.objects.create(
            title=f"{words(number)} {number}",
            description=words(number, 40),
            queue=queues[number % 5],
            status=number % 4 + 1,
            priority=number % 5 + 1,
            assigned_to=users[number % 8] if number % 7 else None,
            submitter_email=f"user{number % 30}@example.com",
        )
        ticket.ticketcustomfieldvalue_set.create(field=field, value=words(number, 1))
        ticket.ticketcc_set.create(user=users[number % 3])
        for reply in range(number % 4):
            followup = ticket.followup_set.create(
                title=words(reply), comment=words(number, 9), user=users[reply]
            )
            followup.ticketchange_set.create(field="Priority", old_value="3", new_value=str(ticket.priority))
        if number % 8 == 0:
            models.TicketDependency.objects.create(ticket=ticket, depends_on_id=ticket.pk - 1)
            ticket.checklists.create(name=words(number)).create_tasks_from_template(
                models.ChecklistTemplate(task_list=words(number).split())
            )


def edit_with_site(visitors, text):
    visitors["admin"].submit("/tickets/7/edit/", title=text)
    visitors["admin"].submit("/tickets/8/", comment=text)
    visitors["anonymous"].submit(
        "/tickets/submit/", title=text, body=text, queue="1", submitter_email="a@example.com"
    )
    visitors["admin"].submit("/admin/helpdesk/queue/3/change/", title=text)


def edit_with_orm(text):
    from helpdesk.models import FollowUp, Ticket

    FollowUp.objects.bulk_create(
        FollowUp(ticket_id=number, title=text, comment=text) for number in range(5, 15)
    )
    Ticket.objects.filter(assigned_to__username="user1", priority=2).update(status=Ticket.CLOSED_STATUS)
    Ticket.objects.filter(pk__range=(30, 40)).delete()


def edit_row(number):
    from helpdesk.models import Ticket

    ticket = in_turn(Ticket.objects.all(), number)
    ticket.description += " Edited."
    ticket.save()
