from django.db import models


class Donation(models.Model):
    email = models.EmailField()
    thanked = models.BooleanField(default=False)
