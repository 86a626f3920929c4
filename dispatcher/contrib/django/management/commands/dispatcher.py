"""`manage.py dispatcher ...`: the `dispatcher` program, with Django's settings."""

import os
from argparse import ArgumentParser
from datetime import timedelta
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from .....cli import main
from ...project import project_settings


class Command(BaseCommand):
    help = "Runs a dispatcher command with this project's settings and handlers."

    def run_from_argv(self, argv: list[str]) -> None:
        given = {"app": "dispatcher.contrib.django:app"} | project_settings()
        for name, value in given.items():
            if name not in ("name", "modules", "lifespan") and value is not None:
                text = value.total_seconds() if isinstance(value, timedelta) else value
                os.environ[f"DISPATCHER_{name.upper()}"] = str(text)
        # Django has acted on it already, and set the variable that runners inherit.
        djangos = ArgumentParser(add_help=False, allow_abbrev=False)
        djangos.add_argument("--settings")
        main(djangos.parse_known_args(argv[2:])[1], prog_name="manage.py dispatcher")

    def handle(self, *args: Any, **options: Any) -> None:
        raise CommandError("Run it from a shell. In code, use app.declare() or app.drain().")
