class Router:
    """Sends `Audit` to a database of its own, and other reads to the replica if there is one."""

    replica = None

    def db_for_write(self, model, **hints):
        return "audit" if model.__name__ == "Audit" else "default"

    def db_for_read(self, model, **hints):
        return "audit" if model.__name__ == "Audit" else self.replica
