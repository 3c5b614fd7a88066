"""From a recipe to a candidate's object file, and the cache of those builds."""
