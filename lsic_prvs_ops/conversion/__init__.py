"""How convert() learns another project's layer, and what it turns that layer into."""
