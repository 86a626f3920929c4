from django.db import transaction
from django.http import HttpRequest, JsonResponse
from django.views.decorators.http import require_POST

from dispatcher.contrib.django import publish_on_commit

from .models import Donation


@require_POST
@transaction.atomic
def donate(request: HttpRequest) -> JsonResponse:
    donation = Donation.objects.create(email=request.POST["email"])
    publish_on_commit("donation.received", {"id": donation.pk})
    return JsonResponse({"id": donation.pk}, status=201)
