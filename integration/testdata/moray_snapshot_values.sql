-- More for snapshot.sql: what MySQL's text for a value or a definition leaves out.
SET NAMES utf8mb4;
USE zoo;

CREATE TABLE docs (n INT, j JSON, f FLOAT, moment TIMESTAMP(3) NULL);
INSERT INTO docs VALUES
  (1, JSON_ARRAY(1.50, DATE '2020-01-02', x'00ff'), 1.2345678, '2025-10-26 00:30:00.5'),
  (3, '[1.5, "2020-01-02", "base64:type15:AP8="]', -0e0, '2025-10-26 01:30:00.5'),
  (5, JSON_ARRAY(1 / 8, TIMESTAMP '2020-01-02 03:04:05', TIME '-1:00', CAST(7 AS DECIMAL), CAST(7 AS UNSIGNED)), NULL, NULL);

CREATE TABLE moods (
  id INT PRIMARY KEY, e ENUM('😀', '?', '😁''s') CHARSET utf8mb4, s SET('a\\', '🙂') CHARSET utf8mb4,
  d VARCHAR(4) CHARSET utf8mb4 NOT NULL DEFAULT '😀', plain VARCHAR(4) CHARSET utf8mb4 NOT NULL DEFAULT '?', b BINARY(2) DEFAULT x'ff80'
);
INSERT INTO moods (id, e, s) VALUES (1, 1, 3), (2, 2, 0);

-- The rows of a MERGE table are those of others.
CREATE TABLE old (n INT) ENGINE=MyISAM;
INSERT INTO old VALUES (1), (2);
CREATE TABLE merged (n INT) ENGINE=MERGE UNION=(old) INSERT_METHOD=LAST;

/*!80030 SET sql_generate_invisible_primary_key = ON */;
/*!80030 CREATE TABLE modern (
  name VARCHAR(9) CHARSET utf8mb4, unseen INT INVISIBLE, KEY ((LOWER(name))),
  smile VARCHAR(20) CHARSET utf8mb4 AS (CONCAT(name, '😀'))
) */;
/*!80030 INSERT INTO modern (my_row_id, name, unseen) VALUES (5, 'Ab', 1), (9, NULL, 2) */;
SET NAMES latin1;
/*!80030 SET @alter = CONCAT('ALTER TABLE modern ADD accent VARCHAR(20) AS (CONCAT(unseen, "', _latin1 x'e9275c5c', '"))') */;
/*!80030 PREPARE accent FROM @alter */;
/*!80030 EXECUTE accent */;
