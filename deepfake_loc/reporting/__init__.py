"""The text of a verdict, and the HTML report with its excerpts and timeline image."""
