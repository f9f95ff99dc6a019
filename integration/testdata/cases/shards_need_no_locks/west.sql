INSERT INTO orders VALUES (2, 'teapot');
UPDATE orders SET item = 'saucer' WHERE id = 2;
