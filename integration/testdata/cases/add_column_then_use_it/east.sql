ALTER TABLE orders ADD note TEXT;
INSERT INTO binweave.sequence_events (seq, action, db, tbl, after_seq) VALUES (2, 'unlock', 'shop', '', 0);
