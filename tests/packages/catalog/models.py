"""A model for each package, declared as that package's own manual says."""

import pgtrigger
from django.db import models
from django_multitenant.fields import TenantForeignKey
from django_multitenant.models import TenantModel
from djmoney.models.fields import MoneyField
from model_utils import Choices
from model_utils.managers import InheritanceManager
from model_utils.models import SoftDeletableModel, StatusModel
from model_utils.tracker import FieldTracker
from polymorphic.models import PolymorphicModel
from safedelete.managers import SafeDeleteManager
from safedelete.models import SafeDeleteModel
from safedelete.queryset import SafeDeleteQueryset
from taggit.managers import TaggableManager
from tree_queries.models import TreeNode
from treebeard.mp_tree import MP_Node

from django_redis_index import (
    Leaderboard,
    RedisIndexManager,
    RedisIndexMixin,
    RedisIndexQuerySet,
    SetIndex,
    SortedIndex,
    register,
)


class Invoice(RedisIndexMixin, models.Model):
    owner = models.IntegerField()
    paid = models.BooleanField(default=False)
    total = MoneyField(max_digits=10, decimal_places=2, default_currency="EUR")

    class RedisIndex:
        indexes = [SetIndex("owner"), SortedIndex("total")]


class MemoQuerySet(SafeDeleteQueryset, RedisIndexQuerySet):
    pass


class OursFirst(RedisIndexManager, SafeDeleteManager):
    pass


class TheirsFirst(SafeDeleteManager, RedisIndexManager):
    pass


class Memo(RedisIndexMixin, SafeDeleteModel):
    topic = models.IntegerField(default=1)

    objects = SafeDeleteManager.from_queryset(MemoQuerySet)()
    ours_first = OursFirst()
    theirs_first = TheirsFirst()

    class RedisIndex:
        indexes = [SetIndex("topic"), Leaderboard("topic")]


class Draft(RedisIndexMixin, SafeDeleteModel):
    """No manager of its own has redis_filter()."""

    topic = models.IntegerField(default=1)


class Post(SoftDeletableModel, StatusModel):
    STATUS = Choices("draft", "live")
    title = models.CharField(max_length=20)
    tracker = FieldTracker()
    tags = TaggableManager()


posts = register(Post, indexes=[SetIndex("is_removed"), SetIndex("status")])


class Venue(models.Model):
    name = models.CharField(max_length=20)
    objects = InheritanceManager()


class Theatre(Venue):
    seats = models.IntegerField(default=0)


venues = register(Venue)


class Section(MP_Node):
    name = models.CharField(max_length=20)


sections = register(Section, indexes=[SortedIndex("path")])


class Vehicle(PolymorphicModel):
    name = models.CharField(max_length=20)


class Truck(Vehicle):
    load = models.IntegerField(default=0)


vehicles = register(Vehicle)


class Shelf(RedisIndexMixin, models.Model):
    jars = models.IntegerField(default=0)


class Jar(models.Model):
    """Not mirrored, but its trigger writes a table that is."""

    shelf = models.ForeignKey(Shelf, models.CASCADE, related_name="+")

    class Meta:
        triggers = [
            pgtrigger.Trigger(
                name="count_jars",
                when=pgtrigger.After,
                operation=pgtrigger.Insert,
                func="UPDATE catalog_shelf SET jars = jars + 1 WHERE id = NEW.shelf_id; RETURN NULL;",
            )
        ]


class Topic(TreeNode):
    name = models.CharField(max_length=20)


class Firm(TenantModel):
    class TenantMeta:
        tenant_field_name = "id"


class Project(TenantModel):
    firm = models.ForeignKey(Firm, models.CASCADE)
    name = models.CharField(max_length=20)

    class TenantMeta:
        tenant_field_name = "firm_id"


class Task(TenantModel):
    firm = models.ForeignKey(Firm, models.CASCADE)
    project = TenantForeignKey(Project, models.CASCADE, null=True)

    class TenantMeta:
        tenant_field_name = "firm_id"
