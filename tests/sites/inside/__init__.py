"""What runs in an application's environment. The variable SITE describes the installation."""

import json
import os
from types import SimpleNamespace

from tests.sites import applications

site = SimpleNamespace(**json.loads(os.environ["SITE"]))
application = applications.load(site.name)
