"""Every use of private Django. `tests/orm/test_private_django.py` fails when Django changes one."""
