"""For `dispatcher up` and cron, which don't run manage.py: app = "mysite.events:app"."""

from dispatcher.contrib.django import setup

app = setup("mysite.settings")
