"""What to score: pairs, galleries and IJB."""
