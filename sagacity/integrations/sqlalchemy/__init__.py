"""The application's database, through SQLAlchemy."""

from sagacity.extras import needs_extra

with needs_extra("sqlalchemy", "sagacity.integrations.sqlalchemy"):
    from sagacity.integrations.sqlalchemy.database import Database
    from sagacity.integrations.sqlalchemy.tables import metadata

__all__ = ["Database", "metadata"]
