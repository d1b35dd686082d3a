-- A row or more for every table of this version.  `make freeze` keeps a copy.
INSERT INTO errand._shard VALUES (1, 'a'), (2, 'b');
INSERT INTO errand._placement VALUES ('q', 'b');
INSERT INTO errand._move VALUES ('q', 'b', 'a', '{a}');
INSERT INTO errand._moved VALUES (1, 'b', 35184372088832, 35184372088900);
INSERT INTO errand._missed_versions VALUES (3, 2);
INSERT INTO errand._audit (action, queue, details) VALUES ('add_shard', '', '{}');
INSERT INTO errand._shard_url VALUES ('a', 'http://a:8432');
INSERT INTO errand._shard_secret DEFAULT VALUES;
INSERT INTO errand._edition (edition) VALUES (3);
INSERT INTO errand._removed_access VALUES ('{"kind": "token", "name": "old"}');
