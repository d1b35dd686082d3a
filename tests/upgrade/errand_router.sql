-- A row or more for every table of this version.  `make freeze` keeps a copy.
INSERT INTO errand._shard VALUES (1, 'a'), (2, 'b');
INSERT INTO errand._placement VALUES ('q', 'b');
