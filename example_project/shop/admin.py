from django.contrib import admin

from example_project.shop.models import Product


@admin.register(Product)
class ProductAdmin(admin.ModelAdmin):
    list_display = ["sku", "name", "color", "price", "published"]
    list_filter = ["category", "color"]
    search_fields = ["sku", "name"]
