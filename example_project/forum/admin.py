from django.contrib import admin

from django_redis_index.admin import RedisIndexAdminMixin
from example_project.forum.models import Category, Post

admin.site.register(Category)


@admin.register(Post)
class PostAdmin(RedisIndexAdminMixin, admin.ModelAdmin):
    list_display = ["title", "author", "category", "likes", "created"]
    list_filter = ["category"]
    raw_id_fields = ["author"]
