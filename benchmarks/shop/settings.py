"""What Oscar's manual asks for, and then what each contender's does."""

from benchmarks.sides import CACHALOT, CACHEOPS, INDEX


def settings_for(kind, folder, redis_url):
    import oscar

    context = ["django.template.context_processors.request", "django.contrib.auth.context_processors.auth"]
    context += [
        "django.contrib.messages.context_processors.messages",
        "oscar.core.context_processors.metadata",
    ]
    context += [
        "oscar.apps.search.context_processors.search_form",
        "oscar.apps.checkout.context_processors.checkout",
    ]
    context += ["oscar.apps.communication.notifications.context_processors.notifications"]
    found = {
        "INSTALLED_APPS": [*oscar.INSTALLED_APPS, "sorl.thumbnail"],
        "MIDDLEWARE": [
            "django.contrib.sessions.middleware.SessionMiddleware",
            "django.middleware.csrf.CsrfViewMiddleware",
            "django.contrib.auth.middleware.AuthenticationMiddleware",
            "django.contrib.messages.middleware.MessageMiddleware",
            "oscar.apps.basket.middleware.BasketMiddleware",
            "django.contrib.flatpages.middleware.FlatpageFallbackMiddleware",
        ],
        "TEMPLATES": [
            {
                "BACKEND": "django.template.backends.django.DjangoTemplates",
                "APP_DIRS": True,
                "OPTIONS": {"context_processors": context},
            }
        ],
        "AUTHENTICATION_BACKENDS": ["oscar.apps.customer.auth_backends.EmailBackend"],
        "HAYSTACK_CONNECTIONS": {
            "default": {"ENGINE": "haystack.backends.whoosh_backend.WhooshEngine", "PATH": f"{folder}/search"}
        },
        "PASSWORD_HASHERS": ["django.contrib.auth.hashers.MD5PasswordHasher"],
        "ROOT_URLCONF": "benchmarks.shop.urls",
        "ALLOWED_HOSTS": ["testserver"],
        "SECRET_KEY": "benchmark",
        "SITE_ID": 1,
        # Oscar's own cache stays in the process, so that each trip to Redis is a contender's.
        "CACHES": {
            "default": {
                "BACKEND": "django.core.cache.backends.locmem.LocMemCache",
                "OPTIONS": {"MAX_ENTRIES": 10**5},
            },
            "redis": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": redis_url},
        },
        "STATIC_URL": "/static/",
        "MEDIA_URL": "/media/",
        "MEDIA_ROOT": f"{folder}/media",
        "DEFAULTS": "oscar.defaults",
    }
    if kind == INDEX:
        found["INSTALLED_APPS"].append("django_redis_index")
        found["MIDDLEWARE"].insert(0, "django_redis_index.middleware.ReadScopeMiddleware")
        found["REDIS_INDEX"] = {"URL": redis_url, "MODELS": {"*": {}}}
    elif kind == CACHEOPS:
        found["INSTALLED_APPS"].append("cacheops")
        # Oscar's basket lines refer to the request, which cacheops cannot pickle.
        found["CACHEOPS"] = {"*.*": {"ops": "all", "timeout": 3600}, "basket.line": None}
    elif kind == CACHALOT:
        found["INSTALLED_APPS"].append("cachalot")
        found["CACHALOT_CACHE"] = "redis"
    return found
