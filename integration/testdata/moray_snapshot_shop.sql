-- Tables of several chunks each, with what the log leaves to the target: cascades.
SET NAMES utf8mb4, cte_max_recursion_depth = 10000;
CREATE DATABASE test_swap;
CREATE DATABASE shop;
USE shop;

CREATE TABLE parent (id INT PRIMARY KEY, v INT, pad TEXT);
INSERT INTO parent WITH RECURSIVE r (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 10000) SELECT n, 0, REPEAT('p', 400) FROM r;
CREATE TABLE child (id INT PRIMARY KEY, parent INT, pad TEXT, FOREIGN KEY (parent) REFERENCES parent (id) ON DELETE CASCADE ON UPDATE CASCADE);
INSERT INTO child SELECT id, 10001 - id, pad FROM parent;
CREATE TABLE a_note (id INT PRIMARY KEY, child INT, FOREIGN KEY (child) REFERENCES child (id) ON DELETE SET NULL ON UPDATE CASCADE);
INSERT INTO a_note SELECT id, id FROM child;
CREATE TABLE tree (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES tree (id) ON DELETE CASCADE);
INSERT INTO tree SELECT id, NULLIF(id DIV 2, 0) FROM parent WHERE id < 1000 ORDER BY id;

CREATE TABLE named (name VARCHAR(9) CHARSET utf8mb4 PRIMARY KEY, v INT UNIQUE, pad TEXT);
INSERT INTO named SELECT CONCAT(ELT(1 + id % 3, 'A', 'e', 'z'), id), id, pad FROM parent;
CREATE TABLE heap (n INT, pad TEXT, KEY (n));
INSERT INTO heap SELECT id % 100, pad FROM parent;
CREATE TRIGGER audit AFTER UPDATE ON parent FOR EACH ROW INSERT INTO heap VALUES (NEW.v, '');

CREATE TABLE old (n INT) ENGINE=MyISAM;
CREATE TABLE left_one (id INT PRIMARY KEY);
CREATE TABLE right_one LIKE left_one;
INSERT INTO left_one SELECT id FROM parent WHERE id <= 100;
INSERT INTO right_one SELECT -id FROM left_one;
