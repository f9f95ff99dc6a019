-- A small library, with the kinds of object and value that applications use.
CREATE DATABASE library;
USE library;

CREATE TABLE author (
  id   SMALLINT UNSIGNED AUTO_INCREMENT PRIMARY KEY,
  name VARCHAR(60) NOT NULL,
  born DATE
);
CREATE TABLE book (
  id      INT AUTO_INCREMENT PRIMARY KEY,
  author  SMALLINT UNSIGNED NOT NULL,
  title   VARCHAR(200) NOT NULL,
  price   DECIMAL(6, 2),
  binding ENUM('paper', 'cloth'),
  marks   SET('signed', 'worn', 'rare'),
  details JSON,
  cover   BLOB,
  shelf   POINT,
  sort    VARCHAR(200) AS (LOWER(title)) STORED,
  changed TIMESTAMP(6) DEFAULT CURRENT_TIMESTAMP(6) ON UPDATE CURRENT_TIMESTAMP(6),
  FOREIGN KEY (author) REFERENCES author (id) ON DELETE CASCADE
);
CREATE TABLE history (book INT, price DECIMAL(6, 2), token CHAR(36));
CREATE VIEW catalogue AS SELECT name, title FROM book JOIN author ON author.id = book.author;

DELIMITER ;;
CREATE TRIGGER keep_price BEFORE UPDATE ON book FOR EACH ROW BEGIN
  IF NEW.price <> OLD.price THEN
    INSERT INTO history VALUES (OLD.id, OLD.price, UUID());
  END IF;
END;;
CREATE PROCEDURE discount(percent INT) BEGIN
  START TRANSACTION;
  UPDATE book SET price = price * (100 - percent) / 100;
  COMMIT;
END;;
DELIMITER ;

INSERT INTO author (name, born) VALUES ('曹雪芹', '1715-06-04'), ('Émile Zola', '1840-04-02'), ('Anonymous', NULL);
INSERT INTO book (author, title, price, binding, marks, details, cover, shelf) VALUES
  (1, '红楼梦', 48.00, 'cloth', 'worn,rare', '{"chapters": 120}', RANDOM_BYTES(1000), POINT(1, 2)),
  (2, 'L''Assommoir', 9.99, 'paper', '', '{"series": ["Les Rougon-Macquart", 7]}', x'00ff00', NULL),
  (3, 'Beowulf 🐉', NULL, NULL, NULL, NULL, NULL, NULL);
CALL discount(10);
DELETE FROM author WHERE id = 3;
CREATE TABLE bargain AS SELECT id, title FROM book WHERE price < 10;
