"""Models that are named by a label before they exist."""

from collections.abc import Callable
from typing import Any

from django.apps import apps


def when_loaded(label: str, function: Callable[[Any], None]) -> None:
    """Call `function` with the model, now or once it is defined. Django's checks report one that never is."""
    app_label, model_name = label.split(".")
    apps.lazy_model_operation(function, (app_label, model_name.lower()))
