"""The database servers, as another program sees them. Their logs tell which statements a request sent."""

import re
import shutil
import subprocess
from contextlib import closing, contextmanager

from example_project.servers import MySQL, Postgres

_NAME = "site"
_COMMENTS = r"(?:\s|\(|/\*.*?\*/|--.*?\n)*"
#: MariaDB logs these too, though no client sends them.
_IN_TRIGGER = re.compile(r"INSERT INTO `django_redis_index_change` .*JSON_ARRAY\((?:NEW|OLD)\.")


class _Observed:
    """In the `log`, `entry` begins any entry, `prefix` a statement. `unlogged` hides a connection from it."""

    @contextmanager
    def logged(self):
        """A list that afterwards holds each statement of the block: offset in the log, first word, text."""
        found = []
        with open(self.directory / self.log, "rb") as log:
            start = log.seek(0, 2)
            yield found
            text = log.read().decode("latin-1")  # one character for each byte
        for entry in re.finditer(rf"{self.prefix}(?={_COMMENTS}(\w+))((?s:.*?))\n(?={self.entry}|\Z)", text):
            sql = " ".join(entry[2].encode("latin-1").decode(errors="replace").split())
            if not _IN_TRIGGER.match(sql):
                found.append((start + entry.start(), entry[1].upper(), sql))

    @contextmanager
    def statements(self):
        """A list that afterwards holds the first word of each statement that was sent in the block."""
        verbs = []
        with self.logged() as found:
            yield verbs
        verbs += [verb for _, verb, _ in found]

    def execute(self, *statements):
        """Run them in one transaction, and return the last one's first column."""
        with closing(self.open()) as connection, connection.cursor() as cursor:
            cursor.execute("BEGIN")
            for statement in statements:
                cursor.execute(statement)
            values = [row[0] for row in cursor.fetchall()] if cursor.description else []
            cursor.execute("COMMIT")
        return values

    def save(self, copy):
        """Copy the data directory to there."""
        self._copy(self.directory / "data", copy)

    def restore(self, copy):
        self._copy(copy, self.directory / "data")

    def _copy(self, source, target):
        self.stop()
        shutil.rmtree(target, ignore_errors=True)
        subprocess.run(["cp", "-a", source, target], check=True)  # PostgreSQL insists on the files' owner
        self.start()

    def objects_of_ours(self):
        return [name for name in self.execute(self.catalogue) if re.search("^dri_|redis_index", name)]


class PostgreSQL(_Observed, Postgres):
    name, driver = "postgresql", "psycopg[binary]"
    log, prefix = "server.log", r"LOG:  (?:statement|execute [^:]*): "
    entry, unlogged = r"[^\t]", "SET log_statement = none"
    catalogue = """
        SELECT relname FROM pg_class UNION SELECT proname FROM pg_proc UNION SELECT tgname FROM pg_trigger
        UNION SELECT evtname FROM pg_event_trigger UNION SELECT nspname FROM pg_namespace
    """

    def __init__(self):
        # A new plan would change the order that SQL leaves open, in the middle of a comparison.
        super().__init__(log_statement="all", autovacuum="off")

    def create(self):
        return self.settings(_NAME)

    def open(self):
        return self.connect(_NAME)

    def analyze(self):
        self.execute("ANALYZE")


class MariaDB(_Observed, MySQL):
    name, driver = "mariadb", "mysqlclient"
    log, prefix = "general.log", r"\d (?:Query|Execute)\t"
    entry, unlogged = r"(?:\d{6} [ \d:]{8}|\t)\t *\d+ \w", "SET sql_log_off = 1"
    catalogue = f"""
        SELECT table_name FROM information_schema.tables WHERE table_schema = '{_NAME}'
        UNION SELECT trigger_name FROM information_schema.triggers
        UNION SELECT routine_name FROM information_schema.routines
    """

    def __init__(self):
        super().__init__("mariadb", "--general-log", "--general-log-file=../general.log")

    def create(self):
        """With the collation that most sites have, which ignores case."""
        settings = self.settings(_NAME)
        self.execute(f"ALTER DATABASE {_NAME} COLLATE utf8mb4_general_ci")
        return settings

    def open(self):
        connection = self.connect()
        connection.select_db(_NAME)
        return connection

    def analyze(self):
        self.execute(f"ANALYZE TABLE {', '.join(self.execute('SHOW TABLES'))}")


SERVERS = {server.name: server for server in (PostgreSQL, MariaDB)}
