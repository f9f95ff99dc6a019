INSERT INTO orders VALUES (1, 'kettle'), (3, 'cup');
DELETE FROM orders WHERE id = 3;
