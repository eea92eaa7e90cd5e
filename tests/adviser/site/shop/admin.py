from django.contrib import admin

from django_redis_index.admin import RedisIndexAdminMixin
from shop.models import Coupon


@admin.register(Coupon)
class CouponAdmin(RedisIndexAdminMixin, admin.ModelAdmin):
    pass
