-- A video rental's tables, with the kinds of column that MySQL's Sakila sample has.
CREATE TABLE language (
  language_id TINYINT UNSIGNED NOT NULL AUTO_INCREMENT PRIMARY KEY, name CHAR(20) NOT NULL,
  last_update TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP
);
CREATE TABLE film (
  film_id SMALLINT UNSIGNED NOT NULL AUTO_INCREMENT PRIMARY KEY, title VARCHAR(128) NOT NULL, description TEXT, release_year YEAR,
  language_id TINYINT UNSIGNED NOT NULL, rental_rate DECIMAL(4,2) NOT NULL DEFAULT 4.99,
  rating ENUM('G','PG','PG-13','R','NC-17') DEFAULT 'G', special_features SET('Trailers','Commentaries','Deleted Scenes'),
  FOREIGN KEY (language_id) REFERENCES language (language_id) ON DELETE RESTRICT ON UPDATE CASCADE
);
CREATE TABLE film_actor (actor_id SMALLINT UNSIGNED NOT NULL, film_id SMALLINT UNSIGNED NOT NULL, PRIMARY KEY (actor_id, film_id));
CREATE TABLE address (address_id SMALLINT UNSIGNED PRIMARY KEY, address2 VARCHAR(50) DEFAULT NULL, location GEOMETRY NOT NULL);
CREATE TABLE staff (staff_id TINYINT UNSIGNED PRIMARY KEY, picture BLOB, active BOOLEAN NOT NULL DEFAULT TRUE, hired DATETIME NOT NULL);
CREATE VIEW film_list AS SELECT title, name FROM film JOIN language USING (language_id);
INSERT INTO language (name) VALUES ('English'), ('Italian');
INSERT INTO film VALUES (1, 'A', NULL, 2006, 1, DEFAULT, NULL, 'Trailers,Deleted Scenes'), (2, 'B', 'b', NULL, 2, 0.99, 'PG-13', '');
INSERT INTO film_actor VALUES (1, 1), (1, 2);
INSERT INTO address VALUES (1, NULL, POINT(-112.8185647, 49.6999986));
INSERT INTO staff VALUES (1, 0x89504e47, TRUE, '2006-02-14 22:04:36');
-- Changes
UPDATE language SET name = 'Norsk' WHERE language_id = 2;
INSERT INTO film (title, language_id) VALUES ('C', 1);
UPDATE film SET rating = NULL WHERE film_id = 2;
DELETE FROM film_actor WHERE film_id = 1;
UPDATE film_actor SET actor_id = 2;
INSERT INTO address VALUES (2, '', POINT(0, 0));
UPDATE staff SET picture = NULL, active = FALSE;
