from dispatcher import Event
from dispatcher.contrib.django import app

from .models import Donation
from .tasks import send_receipt


@app.on("donation.received")
def thank(event: Event) -> None:
    donation = Donation.objects.get(pk=event.data["id"])
    print(f"Thank you, {donation.email}")
    donation.thanked = True
    donation.save()
    send_receipt.enqueue(donation.email)
