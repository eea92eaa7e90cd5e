"""PostgreSQL with a replica and PgBouncer, MariaDB and MySQL. By default they trade durability for speed."""

import os
import signal
from contextlib import closing
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from example_project.servers.base import Server, require


def _driver():
    """The one that Django takes."""
    return import_module("psycopg" if find_spec("psycopg") else "psycopg2")


class Postgres(Server):
    """`options` are the server's own settings."""

    stop_signal = signal.SIGINT
    unprivileged = True

    def __init__(self, **options):
        self.programs = Path(require("initdb", fix="Install PostgreSQL's server.")).parent
        super().__init__()
        self.options = {"fsync": "off", "full_page_writes": "off", "jit": "off"} | options

    def prepare(self):
        how = ("--auth=trust", "--username=postgres", "--encoding=UTF8", "--locale=C", "--no-sync")
        self.run(self.programs / "initdb", *how, "data")

    def command(self):
        options = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": ""}
        flags = [f"--{name}={value}" for name, value in (options | self.options).items()]
        return [self.programs / "postgres", "-D", "data", *flags]

    def connect(self, name="postgres"):
        connection = _driver().connect(host="127.0.0.1", port=self.port, user="postgres", dbname=name)
        connection.autocommit = True
        return connection

    def ready(self):
        try:
            self.connect().close()
        except _driver().OperationalError:
            return False
        return True

    def settings(self, name):
        """Create a database, and return its entry for DATABASES."""
        with closing(self.connect()) as connection:
            connection.cursor().execute(f'CREATE DATABASE "{name}"')
        engine = "django.db.backends.postgresql"
        return {"ENGINE": engine, "NAME": name, "USER": "postgres", "HOST": "127.0.0.1", "PORT": self.port}


class PostgresReplica(Postgres):
    """A streaming replica of the server on this port."""

    def __init__(self, primary_port):
        super().__init__()
        self.primary_port = primary_port

    def prepare(self):
        source = ("--host=127.0.0.1", f"--port={self.primary_port}", "--username=postgres")
        how = ("--checkpoint=fast", "--no-sync", "--write-recovery-conf")
        program = require("pg_basebackup", fix="Install PostgreSQL's server.")
        self.run(program, *source, *how, "--pgdata=data")


class PgBouncer(Server):
    """Pools the server on this port by transaction, and takes its connections in turn."""

    unprivileged = True
    stop_signal = signal.SIGQUIT
    connect, ready = Postgres.connect, Postgres.ready

    def __init__(self, server_port):
        self.program = require("pgbouncer", fix="Install pgbouncer.")
        super().__init__()
        self.server_port = server_port

    def prepare(self):
        (self.directory / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.server_port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\nserver_round_robin = 1\n"
        )

    def command(self):
        return [self.program, "pgbouncer.ini"]


class MySQL(Server):
    """`flavour` is "mariadb" or "mysql". `arguments` are the server's."""

    def __init__(self, flavour="mariadb", *arguments):
        self.mariadb = flavour == "mariadb"
        self.program = require("mariadbd" if self.mariadb else "mysqld", fix=f"Install the {flavour} server.")
        super().__init__()
        self.arguments = arguments
        self.common = ["--no-defaults", f"--datadir={self.directory / 'data'}", "--innodb-use-native-aio=0"]
        self.common += ["--user=root"] * (os.geteuid() == 0)
        self.common += [f"--tmpdir={self.directory}"]  # each server clears its own when it starts

    def prepare(self):
        if self.mariadb:
            installer = require("mariadb-install-db", fix="Install the mariadb server.")
            self.run(installer, *self.common, "--auth-root-authentication-method=normal", "--skip-test-db")
        else:
            self.run(self.program, *self.common, "--initialize-insecure")

    def command(self):
        place = ["--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={self.directory / 'socket'}"]
        quick = ["--innodb-flush-log-at-trx-commit=0", "--sync-binlog=0", "--innodb-doublewrite=0"]
        quick += ["--skip-sync-frm"] if self.mariadb else ["--mysqlx=OFF"]
        return [self.program, *self.common, *place, *quick, *self.arguments]

    def connect(self):
        import MySQLdb

        return MySQLdb.connect(host="127.0.0.1", port=self.port, user="root", autocommit=True)

    def ready(self):
        import MySQLdb

        try:
            self.connect().close()
        except MySQLdb.OperationalError:
            return False
        return True

    def settings(self, name):
        """Create a database whose text compares by its bytes, and return its entry for DATABASES."""
        collation = "utf8mb4_nopad_bin" if self.mariadb else "utf8mb4_0900_bin"
        with closing(self.connect()) as connection:
            connection.query(f"CREATE DATABASE `{name}` CHARACTER SET utf8mb4 COLLATE {collation}")
        return {
            "ENGINE": "django.db.backends.mysql",
            "NAME": name,
            "USER": "root",
            "HOST": "127.0.0.1",
            "PORT": self.port,
            "TEST": {"CHARSET": "utf8mb4", "COLLATION": collation},
        }
