"""Makes one charge with Stripe's own library, with its retries on, and prints the charge's id.

Usage: charge_with_stripe.py URL_FOR_THE_CARD URL_FOR_THE_CHARGE
"""

import sys

import stripe


def client(url: str) -> stripe.StripeClient:
    return stripe.StripeClient("sk_test_any", base_addresses={"api": url}, max_network_retries=5)


card = {"number": "4242424242424242", "exp_month": "12", "exp_year": "2040", "cvc": "123"}
method = client(sys.argv[1]).v1.payment_methods.create({"type": "card", "card": card})
print(client(sys.argv[2]).v1.charges.create({"amount": 900, "currency": "usd", "source": method.id}).id)
