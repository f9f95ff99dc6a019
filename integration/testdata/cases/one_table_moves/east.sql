INSERT INTO stock VALUES ('teapot', 10);
INSERT INTO binweave.sequence_events (seq, action, db, tbl, after_seq) VALUES (2, 'unlock', 'shop', 'stock', 0);
INSERT INTO orders VALUES (1, 'teapot');
