INSERT INTO orders VALUES (1, 'kettle');
INSERT INTO binweave.sequence_events (seq, action, db, tbl, after_seq) VALUES (2, 'unlock', 'shop', '', 0);
