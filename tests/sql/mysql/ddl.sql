-- Changes to the tables, each followed by a row that shows its effect.
USE shop;
SET sql_mode = '', timestamp = 1700000000;

create table t (id int not null, name varchar(9), flag boolean, n integer unsigned default 3, primary key (id));
INSERT INTO t VALUES (1, 'é', TRUE, 4);
ALTER TABLE t ADD COLUMN lead_in SMALLINT DEFAULT 1 FIRST;
INSERT INTO t (id) VALUES (2);
ALTER TABLE t ADD price DECIMAL(5,2) NOT NULL DEFAULT '1.50' AFTER name;
INSERT INTO t (id) VALUES (3);
ALTER TABLE shop.t CHANGE name title VARCHAR(30) CHARACTER SET latin1 NOT NULL DEFAULT 'x' AFTER flag;
INSERT INTO t (id, title) VALUES (4, 'é');
ALTER TABLE `t` MODIFY n BIGINT FIRST;
INSERT INTO t (id, n) VALUES (5, -1);
ALTER TABLE t DROP COLUMN lead_in, ADD (a TEXT, b DATETIME(3)), ADD INDEX by_n (n), RENAME COLUMN flag TO on_sale, ALGORITHM = COPY;
INSERT INTO t (id, a, b) VALUES (6, 'é', '2020-01-01 00:00:00.5');
ALTER TABLE t ALTER COLUMN price SET DEFAULT 2.25, ALTER title DROP DEFAULT;
INSERT INTO t (id, title) VALUES (7, 'y');
ALTER TABLE t DROP PRIMARY KEY, ADD CONSTRAINT pk PRIMARY KEY (title(5), id DESC);
INSERT INTO t (id, title) VALUES (8, 'z');
ALTER TABLE t DEFAULT CHARACTER SET cp1251, ADD russian VARCHAR(9);
INSERT INTO t (id, title, a, russian) VALUES (9, 'é', 'é', 'Да');
ALTER TABLE t CONVERT TO CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;
INSERT INTO t (id, title, russian) VALUES (10, '😀', 'Да');
CREATE INDEX by_price ON t (price);
DROP INDEX by_price ON t;

CREATE TABLE IF NOT EXISTS twin LIKE t;
INSERT INTO twin (id, title) VALUES (1, 'twin');
/* a comment */ CREATE TABLE other (
  k VARCHAR(5) COLLATE latin1_bin NOT NULL UNIQUE, -- the key
  v ENUM('a', 'b') NOT NULL /*!50600 DEFAULT 'b' */,
  /*!99999 never INT, */
  CONSTRAINT positive CHECK (k <> 'a,b)')
) /*!50100 ENGINE = InnoDB */ DEFAULT CHARSET = latin1;
INSERT INTO other (k) VALUES ('é');
RENAME TABLE twin TO spare, other TO twin, spare TO other;
INSERT INTO twin (k) VALUES ('new');
INSERT INTO other (id, title) VALUES (2, 'other');
ALTER TABLE other RENAME TO third;
INSERT INTO third (id, title) VALUES (3, 'third');
CREATE TABLE picked AS SELECT id, title FROM third ORDER BY id;

-- As gh-ost does it.
create /* gh-ost */ table `shop`.`_twin_gho` like `shop`.`twin`;
alter /* gh-ost */ table `shop`.`_twin_gho` add column added int default 5;
INSERT INTO _twin_gho (k, v) SELECT k, v FROM twin;
create /* gh-ost */ table `shop`.`_twin_del` (id int auto_increment primary key) engine=InnoDB comment='ghost-cut-over-sentry';
drop /* gh-ost */ table if exists `shop`.`_twin_del`;
rename /* gh-ost */ table `shop`.`twin` to `shop`.`_twin_del`, `shop`.`_twin_gho` to `shop`.`twin`;
INSERT INTO twin (k) VALUES ('gh');

-- As pt-online-schema-change does it.
CREATE TABLE `shop`.`_twin_new` (
  `k` varchar(5) CHARACTER SET latin1 COLLATE latin1_bin NOT NULL,
  `v` enum('a','b') NOT NULL DEFAULT 'b',
  `added` int DEFAULT '5',
  UNIQUE KEY `k` (`k`)
) ENGINE=InnoDB DEFAULT CHARSET=latin1;
ALTER TABLE `shop`.`_twin_new` DROP COLUMN v;
CREATE TRIGGER `pt_osc_shop_twin_ins` AFTER INSERT ON `shop`.`twin` FOR EACH ROW REPLACE INTO `shop`.`_twin_new` (`k`, `added`) VALUES (NEW.`k`, NEW.`added`);
INSERT INTO twin (k) VALUES ('both');
RENAME TABLE `shop`.`twin` TO `shop`.`_twin_old`, `shop`.`_twin_new` TO `shop`.`twin`;
DROP TABLE IF EXISTS `shop`.`_twin_old`, _twin_del;
INSERT INTO twin (k) VALUES ('pt');

CREATE VIEW seen AS SELECT 1 AS one;
DROP VIEW seen;
ALTER DATABASE shop CHARACTER SET latin1;
CREATE TABLE spelled (
  id SERIAL, a INT1, b INT8 UNSIGNED, c DOUBLE PRECISION, d NUMERIC(4), e DEC, f NATIONAL CHAR(2), g CHARACTER VARYING(3), h BOOL DEFAULT TRUE,
  i FLOAT(30), j CHAR, k VARCHAR(3) BINARY, l LONG VARCHAR, m TEXT(70), n BIT, o BINARY, p TIMESTAMP(3) NULL, q DATETIME DEFAULT NOW(), r INT DEFAULT -1
) PARTITION BY HASH (id) PARTITIONS 2;
INSERT INTO spelled (a, b, f, g, i, j, k, l, m) VALUES (1, 2, 'é', 'é', 0.1, 'é', 'é', 'é', 'é');
DROP TABLE spelled;
