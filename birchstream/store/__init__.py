"""The store: its files, what they hold, and how a checkpoint becomes durable."""
