from django.contrib import admin

from example_project.forum.models import Category, Post

admin.site.register(Category)


@admin.register(Post)
class PostAdmin(admin.ModelAdmin):
    list_display = ["title", "author", "category", "likes", "created"]
    list_filter = ["category"]
    raw_id_fields = ["author"]
