from django_tenants.models import DomainMixin, TenantMixin

from django_redis_index import RedisIndexMixin


class Client(RedisIndexMixin, TenantMixin):
    auto_drop_schema = True


class Domain(DomainMixin):
    pass
