"""Every use of private Django. `tests/test_private_django.py` fails when Django changes one."""
