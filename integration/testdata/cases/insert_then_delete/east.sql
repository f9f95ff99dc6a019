INSERT INTO orders VALUES (1, 'kettle'), (2, 'teapot');
INSERT INTO binweave.sequence_events (seq, action, db, tbl, after_seq) VALUES (2, 'unlock', 'shop', '', 0);
