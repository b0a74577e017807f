"""What several tasks share, and the parts of the larger ones. No task is defined here."""
