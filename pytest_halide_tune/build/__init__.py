"""Recipes, and the cached builds that make candidates of them."""
