"""A profile of the user's application: how much each variant matters."""
