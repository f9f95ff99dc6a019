INSERT INTO binweave.sequence_events (seq, action, db, tbl, after_seq) VALUES (3, 'lock', 'shop', 'stock', 2);
UPDATE stock SET count = count - 1;
