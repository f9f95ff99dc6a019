INSERT INTO binweave.sequence_events (seq, action, db, tbl, after_seq) VALUES (3, 'lock', 'shop', '', 2);
TRUNCATE orders;
INSERT INTO orders VALUES (2, 'teapot');
