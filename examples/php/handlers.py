"""Handles what publish.php and legacy.php send: dispatcher subscribe handlers:app"""

from dispatcher import Dispatcher, Event

app = Dispatcher("site")
app.adopt_list("jobs", topic="legacy.job", pushed="left")
app.adopt_channel("news", topic="legacy.news")


@app.on("user.created")
def welcome(event: Event) -> None:
    print(f"Welcome, {event.data['email']}")


@app.on("legacy.*")
def legacy(event: Event) -> None:
    print(event.topic, event.data)
