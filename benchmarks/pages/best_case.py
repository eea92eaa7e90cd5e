"""What Django's cache middleware needs to store a page that has a form."""

from django.middleware.cache import UpdateCacheMiddleware


class UpdateCache(UpdateCacheMiddleware):
    """Django renews the CSRF cookie with each such page, and stores no page that sets and varies by cookies.

    So this leaves out a cookie that the visitor already has. It adds no work to a hit.
    """

    def process_response(self, request, response):
        if self._should_update_cache(request, response):
            for name, cookie in list(response.cookies.items()):
                if request.COOKIES.get(name) == cookie.value:
                    del response.cookies[name]
        return super().process_response(request, response)
