/*!80000 SET binlog_row_value_options = PARTIAL_JSON */;
CREATE TABLE j (id INT PRIMARY KEY, a JSON, n INT, b JSON);
INSERT INTO j VALUES (1, JSON_OBJECT('a', 1, 'list', JSON_ARRAY(1, 2, 3), 'pad', REPEAT('x', 500)), 0, JSON_OBJECT('price', 1.10, 'pad', REPEAT('y', 500)));
UPDATE j SET a = JSON_REPLACE(a, '$.a', 2);
UPDATE j SET a = JSON_REMOVE(a, '$.list[1]'), n = 1;
UPDATE j SET b = JSON_SET(b, '$.pad', 'short', '$.day', DATE '2020-02-29');
UPDATE j SET a = JSON_SET(a, '$.a', 3), b = JSON_SET(b, '$.price', 2.50);
INSERT INTO j VALUES (2, 'null', 0, NULL);
UPDATE j SET a = JSON_SET(a, '$.a', 4);
