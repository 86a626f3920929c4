"""Run both: gunicorn --preload --workers 2 shop:web, and dispatcher subscribe shop:app"""

from flask import Flask, request

from dispatcher import Dispatcher, Event, Unavailable

web = Flask(__name__)
app = Dispatcher("shop")


@web.post("/donations")
def donate() -> tuple[dict[str, str], int]:
    event_id = app.publish("donation.received", {"email": request.form["email"]})
    return {"id": event_id}, 202


@web.errorhandler(Unavailable)
def try_later(error: Unavailable) -> tuple[str, int]:
    return "Please try again in a moment.", 503


@app.on("donation.received")
def thank(event: Event) -> None:
    with web.app_context():  # for extensions that need it, such as Flask-Mail
        print(f"Thank you, {event.data['email']}")
