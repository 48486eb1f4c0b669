"""The runs that one process owns in a database."""

from __future__ import annotations

from runtime.journal import Journal
from runtime.stores.database import Connection


class Leases:
    def __init__(self) -> None:
        self.held: dict[str, Journal] = {}
        self.given_up: dict[str, str] = {}
        """Run ids by lease, whose release may not be stored yet. They would stay busy for as long as we live."""
        self._due: list[str] = []

    def tend(self, db: Connection) -> None:
        """Pass on requests to cancel, and store the releases that are outstanding."""
        if self.held:
            for (lease,) in db.execute("SELECT lease FROM runs WHERE cancel_requested = 1").fetchall():
                if journal := self.held.get(lease):
                    journal.request_cancel()
        # A lease waits one turn, since the write that takes it may still have been queued when it was given up.
        while self._due:
            release(db, self.given_up[self._due[-1]], self._due[-1])
            del self.given_up[self._due.pop()]
        self._due = list(self.given_up)


def release(db: Connection, run_id: str, lease: str) -> None:
    sql = "UPDATE runs SET owner = NULL, lease = NULL, cancel_requested = 0 WHERE id = ? AND lease = ?"
    db.execute(sql, (run_id, lease))
