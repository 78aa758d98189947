"""Reviews, assignments, agreement and label exchange of an annotation project."""
