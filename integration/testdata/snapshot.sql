-- Values and objects that a careless dump changes.
SET NAMES utf8mb4, sql_mode = 'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES';
CREATE DATABASE zoo CHARACTER SET latin1;
USE zoo;

CREATE TABLE kinds (
  id INT AUTO_INCREMENT PRIMARY KEY, big BIGINT UNSIGNED, z INT(6) ZEROFILL, f FLOAT, d DOUBLE, money DECIMAL(65,30), bits BIT(64), y YEAR,
  day DATE, moment TIMESTAMP(6) NULL, span TIME(3), e ENUM('2','1',''), s SET('a','b'), utf VARCHAR(40) CHARSET utf8mb4, sj VARCHAR(9) CHARSET cp932,
  wide CHAR(3) CHARSET utf16, raw VARBINARY(9), lob LONGBLOB, doc JSON, place GEOMETRY, derived BIGINT AS (z * 2) STORED
);
INSERT INTO kinds (id) VALUES (0);
INSERT INTO kinds VALUES
  (1, 18446744073709551615, 42, 1.2345678, 0.1e0 + 0.2e0, -99999999999999999999999999999999999.000000000000000000000000000001, ~0, 0,
   '2023-02-31', '2038-01-19 03:14:07.999999', '-838:59:59', '1', 'a,b', 'it''s\r\n\\ \0 \Z 😀; -- ', x'ED40',
   '店', x'00FF275C', REPEAT(x'FE', 3000000), '{"a": [1, "é\\n\\""]}', ST_GeomFromText('POINT(1 2)'), DEFAULT),
  (2, 0, 0, -3.4028234e38, 1e-300, 0, 0, 2155, '0000-00-00', '0000-00-00', '0', 'not a member', '', '', '', '', '', '', 'null', NULL, DEFAULT);

-- Its key sorts unlike its bytes, and spans several chunks.
CREATE TABLE digits (d INT PRIMARY KEY);
INSERT INTO digits VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9);
CREATE TABLE wide (e ENUM('z','a') NOT NULL, name CHAR(1) NOT NULL, n INT NOT NULL, v INT, UNIQUE KEY (e, name, n));
INSERT INTO wide SELECT 1 + n % 2, ELT(1 + n % 3, 'é', 'B', 'a'), n, n + 1
  FROM (SELECT a.d + 10 * b.d + 100 * c.d + 1000 * d.d + 10000 * e.d AS n FROM digits a, digits b, digits c, digits d, digits e WHERE e.d < 2) x;

CREATE TABLE heap (n INT);
INSERT INTO heap VALUES (1), (1), (NULL);
CREATE TABLE a_child (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES kinds (id));
INSERT INTO a_child VALUES (1);

CREATE FUNCTION twice(n INT) RETURNS INT DETERMINISTIC RETURN 2 * n;
CREATE VIEW z_view AS SELECT id, twice(id) AS doubled FROM kinds;
CREATE VIEW a_view AS SELECT SUM(doubled), 'é' FROM z_view;
CREATE EVENT tidy ON SCHEDULE EVERY 1 YEAR STARTS '2037-01-01' DO DELETE FROM heap;
SET sql_mode = 'ANSI_QUOTES';
DELIMITER //
CREATE PROCEDURE "two steps"() BEGIN SELECT ';;'; /* é */ SELECT 2; END//
CREATE TRIGGER z_first BEFORE INSERT ON a_child FOR EACH ROW SET NEW."id" = NEW.id + 1//
CREATE TRIGGER a_second BEFORE INSERT ON a_child FOR EACH ROW BEGIN SET NEW.id = NEW.id * 2; END//
