from django.contrib import admin

from django_redis_index.admin import RedisIndexAdminMixin
from example_project.shop.models import Product


@admin.register(Product)
class ProductAdmin(RedisIndexAdminMixin, admin.ModelAdmin):
    list_display = ["sku", "name", "color", "price", "published"]
    list_filter = ["category", "color"]
    search_fields = ["sku", "name"]
