"""What the web app does when a payment is confirmed: donate.py EMAIL AMOUNT [PAYMENT_ID]"""

import sys
from decimal import Decimal

from handlers import app

email, amount, *payment = sys.argv[1:]
# With the payment's id, a webhook that arrives twice gives one event.
donation = {"email": email, "amount": Decimal(amount)}
print(app.publish("donation.received", donation, id=payment[0] if payment else None))
