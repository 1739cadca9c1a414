"""Recipes, as absl flagfiles named NETWORK_RECIPE.cfg."""
