"""Record each donation first, then thank the donor through a rate-limited mailer.

    dispatcher init && dispatcher up --detach && python donate.py ada@example.org 25.00

Mails go to the SMTP server in SMTP_SERVER (host:port), or without one to the log.
"""

import logging
import os
import smtplib
import sqlite3
from contextlib import closing
from email.message import EmailMessage
from pathlib import Path

from dispatcher import Dispatcher, Event, Rate, Reject

app = Dispatcher("charity")
mailer = Rate("14/s", name="mailer")  # the mail provider's limit, shared by all who send
DATABASE = Path(__file__).with_name("donations.sqlite")


@app.on("donation.received", priority=10)
def record(event: Event) -> None:
    donation = event.data
    with closing(sqlite3.connect(DATABASE, timeout=30)) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS donations (id PRIMARY KEY, email, amount)")
        # Keyed by the event's id, so that a run after a crash adds nothing.
        row = (event.id, donation["email"], donation["amount"])
        database.execute("INSERT OR IGNORE INTO donations VALUES (?, ?, ?)", row)
    event.emit("donation.recorded", donation)


@app.on("donation.recorded", rate=mailer, timeout=60)
def thank(event: Event) -> None:
    mail = EmailMessage()
    mail["From"], mail["To"] = "thanks@example.org", event.data["email"]
    mail["Subject"] = "Thank you"
    mail.set_content(f"Thank you for your gift of {event.data['amount']}.")
    if "SMTP_SERVER" not in os.environ:
        logging.info("Would send a mail to %s", mail["To"])
        return
    try:
        with smtplib.SMTP(os.environ["SMTP_SERVER"], timeout=30) as server:
            server.send_message(mail)
    except smtplib.SMTPRecipientsRefused as refusal:
        # 4xx means "try later", which any other exception does too.
        if all(code >= 500 for code, _ in refusal.recipients.values()):
            raise Reject("the address doesn't exist") from refusal
        raise
