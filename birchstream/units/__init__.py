"""Times and numbers as people write and read them."""
