"""The winners as one library with a dispatcher, and as schedule files."""
