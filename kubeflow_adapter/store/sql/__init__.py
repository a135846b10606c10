"""ML Metadata's tables in SQLite, MySQL or PostgreSQL, reached through SQLAlchemy Core. `backend.py` is the way in."""
