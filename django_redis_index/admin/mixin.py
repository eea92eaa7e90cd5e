"""What a mirrored model's own admin gains: two actions, and a page that shows a row in SQL and in Redis."""

from functools import partial
from typing import TYPE_CHECKING, Any

from django.contrib import admin, messages
from django.core import checks
from django.db import transaction
from django.http import HttpRequest
from django.template.response import TemplateResponse
from django.urls import path
from django.utils.html import format_html
from django.utils.translation import gettext, gettext_lazy
from django.views.decorators.http import require_safe

from django_redis_index._orm.querysets import AnyQuerySet
from django_redis_index.admin import comparison
from django_redis_index.admin.site import AdminHost
from django_redis_index.dashboard import jobs, wording
from django_redis_index.dashboard.tasks import SelectedRows, mirror_of
from django_redis_index.exceptions import RedisIndexError
from django_redis_index.models import Feed
from django_redis_index.query.reads import mirror_alias
from django_redis_index.schema import registry

if TYPE_CHECKING:
    _Base = admin.ModelAdmin[Any]
else:
    _Base = object


class RedisIndexAdminMixin(_Base):
    """List it before `ModelAdmin`. It adds to your `actions` and your change form, and replaces neither."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.actions is not None:
            self.actions = list(dict.fromkeys([*self.actions, "redis_resync", "redis_check"]))

    def check(self, **kwargs: Any) -> list[checks.CheckMessage]:
        found = super().check(**kwargs)
        if registry.find(self.model) is None:
            message = (
                f"{type(self).__name__} has RedisIndexAdminMixin, but {self.opts.label} is not mirrored."
            )
            hint = "Add RedisIndexMixin to the model, or register() it."
            found.append(checks.Error(message, hint, obj=type(self), id="django_redis_index.E100"))
        return found

    def has_manage_mirrors_permission(self, request: HttpRequest) -> bool:
        return AdminHost(self.admin_site).may_manage(request)

    @admin.action(
        description=gettext_lazy("Resync selected %(verbose_name_plural)s to Redis"),
        permissions=["manage_mirrors"],
    )
    def redis_resync(self, request: HttpRequest, queryset: AnyQuerySet) -> None:
        self._redis_after_commit(request, queryset, "resync-rows")

    @admin.action(
        description=gettext_lazy("Check selected %(verbose_name_plural)s against Redis"),
        permissions=["manage_mirrors"],
    )
    def redis_check(self, request: HttpRequest, queryset: AnyQuerySet) -> None:
        self._redis_after_commit(request, queryset, "check-rows")

    def _redis_after_commit(self, request: HttpRequest, queryset: Any, kind: str) -> None:
        # Under ATOMIC_REQUESTS this is when the view has returned, and still in time for a message.
        alias = mirror_alias(queryset)
        transaction.on_commit(partial(self._redis_act_on, request, queryset, kind, alias), alias)

    def _redis_act_on(self, request: Any, queryset: AnyQuerySet, kind: str, alias: str) -> None:
        job = jobs.Job(kind, jobs.user_of(request))
        try:
            selection = SelectedRows(mirror_of(queryset), queryset)
            work = selection.resync if kind == "resync-rows" else selection.check
            if selection.is_long(kind):
                jobs.start(selection.mirror, job, work, selection.pks().count)
                text = gettext("That is many rows, so it runs in the background.")
                link = gettext("See its progress.")
                return self.message_user(
                    request, self._redis_linked(request, alias, text, link), messages.INFO
                )
        except RedisIndexError as error:
            return self.message_user(request, wording.with_code(str(error)), messages.ERROR)
        job.run(work)
        text, result = wording.outcome_with_code(job), job.report or job.copied
        if result and result.partial:
            text = self._redis_linked(request, alias, text, gettext("Check the whole mirror."))
        return self.message_user(request, text, wording.level(job))

    def _redis_linked(self, request: HttpRequest, alias: str, text: str, link: str) -> str:
        """The text, and a link to this model on the status page if the site has that."""
        if not self.admin_site.is_registered(Feed):
            return text
        label = registry.declaration_of(self.model).label
        url = AdminHost(self.admin_site).url(request, "status", database=alias, q=label)
        return format_html('{} <a href="{}">{}</a>', text, url, link)

    def get_urls(self) -> list[Any]:
        host = AdminHost(self.admin_site)
        view = host.guard(require_safe(partial(comparison.view, host, self)), host.may_view)
        name = f"{self.opts.app_label}_{self.opts.model_name}_redis"
        return [path("<path:object_id>/redis/", view, name=name), *super().get_urls()]

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> Any:
        response = super().render_change_form(request, context, *args, **kwargs)
        if (
            isinstance(response, TemplateResponse)
            and response.context_data
            and AdminHost(self.admin_site).may_view(request)
        ):
            response.context_data["redis_index_parent"] = response.resolve_template(response.template_name)
            response.template_name = "django_redis_index/change_form.html"
        return response
