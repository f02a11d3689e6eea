-- What a snapshot finds. Values that Debezium gets wrong are tested in tests/e2e/mysql/values.rs instead.
CREATE DATABASE shop;
USE shop;
SET sql_mode = '', time_zone = '+00:00';

CREATE TABLE types (
  id INT PRIMARY KEY,
  tiny TINYINT, tiny_u TINYINT UNSIGNED, small SMALLINT, small_u SMALLINT UNSIGNED, medium MEDIUMINT,
  medium_u MEDIUMINT UNSIGNED, whole INT, whole_u INT UNSIGNED, filled INT(5) ZEROFILL, big BIGINT, big_u BIGINT UNSIGNED,
  flag BOOLEAN, born YEAR, single FLOAT, sized FLOAT(7,2), wide DOUBLE,
  price DECIMAL(12,2), huge DECIMAL(65,30), plain DECIMAL,
  day DATE, clock TIME, clock2 TIME(2), clock4 TIME(4), clock6 TIME(6),
  local0 DATETIME, local3 DATETIME(3), local6 DATETIME(6), zoned TIMESTAMP NULL, zoned6 TIMESTAMP(6) NULL,
  code CHAR(5), long_code CHAR(200), name VARCHAR(20), long_name VARCHAR(300), tiny_text TINYTEXT, body TEXT, long_text LONGTEXT,
  western VARCHAR(9) CHARACTER SET latin1, russian VARCHAR(9) CHARACTER SET cp1251, chinese VARCHAR(9) CHARACTER SET gbk,
  japanese VARCHAR(9) CHARACTER SET sjis, two VARCHAR(9) CHARACTER SET utf16, four CHAR(9) CHARACTER SET utf32,
  fixed BINARY(4), loose VARBINARY(9), lump BLOB, medium_lump MEDIUMBLOB,
  bit1 BIT(1), bit12 BIT(12), bit64 BIT(64), size ENUM('s','m','l'), tags SET('a','b','c'), doc JSON,
  spot POINT, shape GEOMETRY
);
INSERT INTO types VALUES
  (1, -128, 0, -32768, 0, -8388608, 0, -2147483648, 0, 0, -9223372036854775808, 0, FALSE, 1901, -1.5, -12345.5, -1e-300,
   -9999999999.99, -99999999999999999999999999999999999.999999999999999999999999999999, -1,
   '1600-01-01', '00:00:00', '00:00:00.01', '00:00:00.0001', '00:00:00.000001',
   '1600-01-01 00:00:00', '1969-12-31 23:59:59.999', '1969-12-31 23:59:59.999999', '1970-01-01 00:00:01', '1970-01-01 00:00:01.000001',
   '', '', '', '', '', '', '', '', '', '', '', '', '', '', '', '', '', 0, 0, 0, 's', '', '[]',
   ST_GeomFromText('POINT(0 0)'), ST_GeomFromText('LINESTRING(0 0,1 1)')),
  (2, 127, 255, 32767, 65535, 8388607, 16777215, 2147483647, 4294967295, 42, 9223372036854775807, 18446744073709551615, TRUE, 2155, 3.25, 0.25, 1.7976931348623157e308,
   0.05, 12345678901234567890.000000000000000000000000000001, 9999999999,
   '9999-12-31', '23:59:59', '12:34:56.78', '12:34:56.7891', '23:59:59.999999',
   '2200-12-31 23:59:59', '2024-02-29 12:34:56.789', '2024-02-29 12:34:56.12', '2038-01-19 03:14:07', '2024-07-01 12:34:56.123456',
   'ab ', 'Grüße', 'a "b"\n\\ 😀', REPEAT('é', 300), 'tiny', 'text', 'long', 'é€', 'Привет', '你好', 'こんにちは', 'a😀', 'b😀',
   0x0102, 0x00fffe, 0xfbff, 0x00, 1, b'101000000001', 0x8000000000000001, 'l', 'a,c',
   '{"a": [1, -2.5, true, null, "x\\n\\"é"], "bb": {"c": 18446744073709551615, "d": -70000}}',
   ST_GeomFromText('POINT(1.5 -2)', 3857), ST_GeomFromText('POLYGON((0 0,1 0,1 1,0 0))', 3857));
INSERT INTO types (id) VALUES (3);
INSERT INTO types (id, day, local0, local6, zoned) VALUES (4, '0000-00-00', '0000-00-00 00:00:00', '2020-00-01 00:00:00', '0000-00-00 00:00:00');
INSERT INTO types (id, day, local0) VALUES (5, '0069-01-02', '0070-01-02 03:04:05');

CREATE TABLE defaults (
  id BIGINT NOT NULL AUTO_INCREMENT, n INT NOT NULL DEFAULT -7, tiny TINYINT(1) DEFAULT 1, big BIGINT UNSIGNED DEFAULT 5,
  price DECIMAL(6,2) DEFAULT 1.5, wide DOUBLE DEFAULT 2.5, single FLOAT DEFAULT 0.5, name VARCHAR(9) NOT NULL DEFAULT 'none' COMMENT 'Who',
  nothing VARCHAR(9) DEFAULT NULL, size ENUM('s','m') DEFAULT 'm', tags SET('a','b') DEFAULT 'a,b', bit1 BIT DEFAULT b'1', bit9 BIT(9) DEFAULT b'100000011',
  loose VARBINARY(4) DEFAULT 'ab', born YEAR DEFAULT 2001, day DATE DEFAULT '2020-02-03', zero_day DATE NOT NULL DEFAULT '0000-00-00',
  clock TIME DEFAULT '01:02:03', local0 DATETIME DEFAULT '2020-02-03 04:05:06', made DATETIME(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6),
  maybe DATETIME DEFAULT CURRENT_TIMESTAMP, zoned TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP,
  zoned3 TIMESTAMP(3) NOT NULL DEFAULT CURRENT_TIMESTAMP(3), maybe_zoned TIMESTAMP NULL DEFAULT CURRENT_TIMESTAMP, sum INT DEFAULT (1 + 2),
  twice INT AS (n * 2) STORED, thrice INT AS (n * 3) VIRTUAL,
  PRIMARY KEY (id), KEY by_name (name)
) COMMENT 'With defaults';
SET timestamp = 1700000000.123;
INSERT INTO defaults (id) VALUES (1);

CREATE TABLE pairs (a INT NOT NULL, b VARCHAR(9) NOT NULL, secret VARCHAR(12), PRIMARY KEY (b, a));
INSERT INTO pairs VALUES (1, 'x', 'first secret'), (2, 'y', NULL);
CREATE TABLE `odd-name` (`1st col` INT NOT NULL, `é_x` INT, UNIQUE KEY (`1st col`));
INSERT INTO `odd-name` VALUES (1, 2);
CREATE TABLE keyless (n INT);
INSERT INTO keyless VALUES (1);
CREATE TABLE ignored (n INT);
CREATE TABLE the_end (n INT PRIMARY KEY);
INSERT INTO the_end VALUES (1);
