"""Generators as an earlier revision of the user's repository had them."""
