"""Logs that are lines of text. Each kind is a `Layout`, which turns many lines into columns at once."""
