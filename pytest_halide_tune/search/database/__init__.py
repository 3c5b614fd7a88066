"""What searches keep for later searches."""
