INSERT INTO binweave.sequence_events (seq, action, db, tbl, after_seq) VALUES (77, 'lock', 'shop', '', 0);
