"""All that this app knows about billing. docs/saas.md explains it."""

from sqlite3 import Connection

import tillhook

client = tillhook.Client()
TABLES = """CREATE TABLE IF NOT EXISTS allowances
    (id TEXT PRIMARY KEY, user TEXT, credits INTEGER, active BOOLEAN, ends TEXT, revision INTEGER, spent INTEGER);
    CREATE INDEX IF NOT EXISTS allowances_by_user ON allowances (user, active)"""


def access(user: str) -> tillhook.Access:
    found = client.access(user)
    assert found, "With a default plan, everyone has access"
    return found


def keep(db: Connection, allowance: tillhook.Allowance) -> None:
    db.execute(
        """INSERT INTO allowances VALUES (:id, :reference, :credits, :active, :period_end, :revision, 0)
           ON CONFLICT (id) DO UPDATE SET user = :reference, credits = :credits, active = :active, ends = :period_end,
           revision = :revision WHERE revision < :revision""",
        allowance,
    )
    charge(db, allowance["reference"], 0)


def remainders(db: Connection, user: str | None) -> list[tuple[str, int]]:
    sql = """SELECT id, credits - spent FROM allowances WHERE user = ? AND (active OR spent > credits)
             ORDER BY spent <= credits, ends NULLS LAST"""
    return db.execute(sql, [user]).fetchall()


def balance(db: Connection, user: str) -> int:
    return max(0, sum(left for _, left in remainders(db, user)))


def charge(db: Connection, user: str | None, cost: int) -> None:
    rows = remainders(db, user)
    for row in rows:  # Debts come first and add to the cost. The last row takes whatever is left of it.
        taken = cost if row is rows[-1] else min(cost, row[1])
        db.execute("UPDATE allowances SET spent = spent + ? WHERE id = ?", [taken, row[0]])
        cost -= taken


def spend(db: Connection, user: str, cost: int) -> bool:
    db.execute("BEGIN IMMEDIATE")  # Two requests must not spend the same credits.
    if balance(db, user) < cost:
        return False
    charge(db, user, cost)
    return True
