CREATE TABLE computed (id INT PRIMARY KEY, s VARCHAR(20), up VARCHAR(20) AS (UPPER(s)) VIRTUAL, len INT AS (LENGTH(s)) STORED, UNIQUE (up), KEY (len));
INSERT INTO computed (id, s) VALUES (1, 'Ab'), (2, 'abc');
UPDATE computed SET s = 'gone' WHERE id = 1;
UPDATE computed SET s = 'aB' WHERE id = 2;

CREATE TABLE hidden (id INT PRIMARY KEY, s VARCHAR(20), a INT, KEY ka (a) /*!80000 INVISIBLE */ /*!80013 , UNIQUE KEY ((LOWER(s))) */);
INSERT INTO hidden VALUES (1, 'Ab', 1);
ALTER TABLE hidden ADD secret INT DEFAULT 7 /*!80023 INVISIBLE */, ADD later INT;
INSERT INTO hidden (id, s, secret, later) VALUES (2, 'Cd', 8, 9);
UPDATE hidden SET s = 'x', secret = 10 WHERE id = 1;
DELETE FROM hidden WHERE id = 2;

/*!80030 SET sql_generate_invisible_primary_key = ON */;
CREATE TABLE generated_key (v INT);
INSERT INTO generated_key VALUES (1), (1), (2);
DELETE FROM generated_key WHERE v = 1 LIMIT 1;
UPDATE generated_key SET v = 3 WHERE v = 2;
/*!80030 SET sql_generate_invisible_primary_key = OFF */;

CREATE TABLE defaults (a INT DEFAULT 1, b VARCHAR(5) DEFAULT 'b');
INSERT INTO defaults VALUES ();
INSERT INTO defaults (b) VALUES ('c');

CREATE TABLE `odd ``name'` (`a``b` INT PRIMARY KEY, `全 局` TEXT, `select` INT);
INSERT INTO `odd ``name'` VALUES (1, 'x''); DROP TABLE t; --', 2);
UPDATE `odd ``name'` SET `a``b` = 2;
