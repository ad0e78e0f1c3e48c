"""With no arguments or an address, set up the database and serve. Otherwise, `manage.py`."""

import os
import sys

import django
from django.core.management import call_command, execute_from_command_line

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "examples.billing.settings")
if sys.argv[1:] and not sys.argv[1][0].isdigit():
    execute_from_command_line()
else:
    django.setup()
    call_command("migrate", verbosity=0)
    call_command("runserver", *sys.argv[1:], use_reloader=False)
