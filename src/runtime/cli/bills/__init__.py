"""What runs cost, as a tree for people and as rows for programs."""
