"""The cached builds that make candidates of recipes."""
