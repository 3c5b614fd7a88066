"""The whole job for one variant, and what goes in and comes out."""
