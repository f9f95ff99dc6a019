INSERT INTO binweave.sequence_events (seq, action, db, tbl, after_seq) VALUES (1, 'lock', 'shop', '', 0);
CREATE TABLE orders (id INT PRIMARY KEY, item VARCHAR(20));
