from django_pgschemas.models import TenantModel


class Tenant(TenantModel):
    pass
