"""Each answer as text and tables for people."""
