"""ML Metadata's client and protos. Beside `store/location.py`, nothing else imports them."""
