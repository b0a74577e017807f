"""Planning and running cells."""
