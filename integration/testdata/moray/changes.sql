CREATE TABLE t (id INT PRIMARY KEY, a INT, b VARCHAR(10) CHARSET latin1);
INSERT INTO t VALUES (1, -1, 'é');
ALTER TABLE t ADD first_one ENUM('x', 'y') NOT NULL FIRST, CHANGE a b2 BIGINT AFTER b;
INSERT INTO t VALUES ('y', 2, 'ü', -2);
ALTER TABLE t CONVERT TO CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;
UPDATE t SET b = '😀' WHERE id = 1;
ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (b2);
UPDATE t SET id = 7;
CREATE TABLE twin LIKE t;
INSERT INTO twin SELECT * FROM t WHERE b2 = -1;
RENAME TABLE t TO spare, twin TO t, spare TO twin;
DELETE FROM twin WHERE b2 = -2;
CREATE TABLE copied AS SELECT * FROM t;
TRUNCATE t;
INSERT INTO t SELECT * FROM copied;
ANALYZE TABLE t;
/* before */ DROP VIEW IF EXISTS `_marker`.`m` /* after */;

-- As gh-ost changes a table.
CREATE TABLE orders (id INT PRIMARY KEY, v INT);
INSERT INTO orders VALUES (1, 1), (2, 2);
CREATE /* gh-ost */ TABLE _orders_ghc (id BIGINT AUTO_INCREMENT PRIMARY KEY, hint VARCHAR(64) UNIQUE, value TEXT);
CREATE /* gh-ost */ TABLE _orders_gho LIKE orders;
ALTER /* gh-ost */ TABLE _orders_gho ADD note VARCHAR(5) DEFAULT 'new' AFTER id;
INSERT INTO _orders_ghc (hint, value) VALUES ('state', 'GhostTableMigrated');
INSERT IGNORE INTO _orders_gho (id, v) SELECT id, v FROM orders;
UPDATE orders SET v = 3 WHERE id = 1;
REPLACE INTO _orders_gho (id, v) VALUES (1, 3);
CREATE /* gh-ost */ TABLE _orders_del (id INT AUTO_INCREMENT PRIMARY KEY) COMMENT 'ghost-cut-over-sentry';
DROP /* gh-ost */ TABLE IF EXISTS _orders_del;
RENAME /* gh-ost */ TABLE orders TO _orders_del, _orders_gho TO orders;
INSERT INTO orders VALUES (3, 'after', 3);
DROP TABLE _orders_ghc, _orders_del;

-- As pt-online-schema-change does.
CREATE TABLE _orders_new LIKE orders;
ALTER TABLE _orders_new DROP note;
CREATE TRIGGER pt_osc_orders_ins AFTER INSERT ON orders FOR EACH ROW REPLACE INTO _orders_new (id, v) VALUES (NEW.id, NEW.v);
INSERT INTO orders VALUES (4, 'while', 4);
INSERT LOW_PRIORITY IGNORE INTO _orders_new (id, v) SELECT id, v FROM orders;
RENAME TABLE orders TO _orders_old, _orders_new TO orders;
DROP TABLE IF EXISTS _orders_old;
DROP TRIGGER IF EXISTS pt_osc_orders_ins;
INSERT INTO orders VALUES (5, 5);
