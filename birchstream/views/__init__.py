"""Pictures of an answer. Each module gives one view as plain JSON values, for the dashboard and `figures.py` alike."""
