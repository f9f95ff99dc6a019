-- Each statement needs the one before it, by a key that only the server sees as the same.
CREATE TABLE names (id INT PRIMARY KEY, name VARCHAR(20) CHARSET utf8mb4 COLLATE utf8mb4_unicode_ci, tail TEXT, UNIQUE (name), UNIQUE (tail(3)));
INSERT INTO names VALUES (1, 'Straße', 'abcdef');
UPDATE names SET name = 'other' WHERE id = 1;
INSERT INTO names VALUES (2, 'STRASSE ', NULL);
DELETE FROM names WHERE id = 1;
INSERT INTO names VALUES (3, NULL, 'ABCxyz');
BEGIN;
UPDATE names SET id = 9 WHERE id = 2;
UPDATE names SET id = 2 WHERE id = 3;
UPDATE names SET id = 3 WHERE id = 9;
COMMIT;
REPLACE INTO names VALUES (4, 'strasse', 'abc');
INSERT INTO names VALUES (4, 'x', 'y') ON DUPLICATE KEY UPDATE tail = 'z';

CREATE TABLE nullable (u INT UNIQUE, v INT);
INSERT INTO nullable VALUES (NULL, 1), (NULL, 1), (NULL, 2), (1, 1);
UPDATE nullable SET v = 3 WHERE u IS NULL AND v = 2;
DELETE FROM nullable WHERE u IS NULL AND v = 1 LIMIT 1;

CREATE TABLE alike (s VARCHAR(5));
INSERT INTO alike VALUES ('a'), ('A'), ('a ');
DELETE FROM alike WHERE BINARY s = 'A';

CREATE TABLE parts (id INT PRIMARY KEY) PARTITION BY HASH (id) PARTITIONS 2;
INSERT INTO parts VALUES (1), (2), (3);
UPDATE parts SET id = 4 WHERE id = 1;
ALTER TABLE parts TRUNCATE PARTITION p1;
