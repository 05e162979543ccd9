"""The store's tables, as the steps that build them.

A store's version, in `PRAGMA user_version`, is the number of steps that it has taken. To change the schema, append a
step; never edit one that has been released.
"""

APPLICATION_ID = int.from_bytes(b"llmc")

MIGRATIONS: list[list[str]] = [
    [
        f"PRAGMA application_id = {APPLICATION_ID}",
        # AUTOINCREMENT never gives an id twice, so undo can bring ids back and a stale id finds nothing.
        """CREATE TABLE conversations (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            title TEXT NOT NULL,
            created REAL NOT NULL,
            updated REAL NOT NULL,
            setup TEXT NOT NULL,  -- JSON: model, system, options
            imported TEXT         -- JSON: the setup as an imported file gave it
        )""",
        "CREATE INDEX conversations_by_time ON conversations (updated)",
        """CREATE TABLE messages (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
            parent INTEGER,
            role TEXT NOT NULL,
            active INTEGER NOT NULL,  -- exactly one of a parent's children is
            created REAL NOT NULL,
            content TEXT NOT NULL,
            record TEXT               -- JSON: how a reply was made
        )""",
        "CREATE INDEX messages_by_parent ON messages (conversation, parent)",
        """CREATE TABLE drafts (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            conversation INTEGER NOT NULL,  -- 0 is the new one that has no message yet
            content TEXT NOT NULL
        )""",
        "CREATE TABLE system_prompts (name TEXT PRIMARY KEY, content TEXT NOT NULL)",
        "CREATE TABLE preferences (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
        # A row here says that deleted text may still lie in the file's unused space.
        "CREATE TABLE scrub_due (id INTEGER PRIMARY KEY AUTOINCREMENT)",
        # See search.py for the rowids and the text. Marks are letters, or Hindi words would fall apart.
        """CREATE VIRTUAL TABLE search USING fts5 (
            words, columnsize = 0, tokenize = "unicode61 remove_diacritics 2 categories 'L* N* M* Co So'"
        )""",
    ],
]
