-- A blog's tables, with the kinds of column that WordPress has, and a plugin's log with no key.
CREATE TABLE wp_posts (
  ID BIGINT(20) UNSIGNED NOT NULL AUTO_INCREMENT PRIMARY KEY, post_date DATETIME NOT NULL DEFAULT '0000-00-00 00:00:00',
  post_date_gmt DATETIME NOT NULL DEFAULT '0000-00-00 00:00:00', post_content LONGTEXT NOT NULL,
  post_status VARCHAR(20) NOT NULL DEFAULT 'publish', comment_count BIGINT(20) NOT NULL DEFAULT 0
) COLLATE utf8mb4_unicode_520_ci;
CREATE TABLE wp_options (
  option_id BIGINT(20) UNSIGNED NOT NULL AUTO_INCREMENT PRIMARY KEY, option_name VARCHAR(191) NOT NULL DEFAULT '' UNIQUE,
  option_value LONGTEXT NOT NULL, autoload VARCHAR(20) DEFAULT 'yes'
);
CREATE TABLE wp_visits (page VARCHAR(200), seen DATETIME NOT NULL DEFAULT '0000-00-00 00:00:00', kind ENUM('view','click'), score FLOAT, more JSON);
INSERT INTO wp_posts (post_date, post_content) VALUES ('2024-01-02 03:04:05', 'Hello 👋');
INSERT INTO wp_options (option_name, option_value, autoload) VALUES ('cron', 'a:1:{s:1:"a";i:1;}', NULL);
INSERT INTO wp_visits (page, kind, score, more) VALUES ('/a', 'view', 0.1, '{"a": 1}'), ('/a', 'view', 0.1, '{"a": 1}'), ('/A', NULL, NULL, NULL), ('/a', NULL, NULL, NULL);
-- Changes
INSERT INTO wp_posts (post_content, post_status) VALUES ('', 'auto-draft');
UPDATE wp_posts SET post_date_gmt = post_date, comment_count = 1 WHERE ID = 1;
REPLACE INTO wp_options (option_name, option_value) VALUES ('cron', 'new');
UPDATE wp_visits SET kind = 'click' WHERE score > 0 LIMIT 1;
DELETE FROM wp_visits WHERE BINARY page = '/a' AND kind IS NULL;
INSERT INTO wp_visits (page, seen) VALUES ('/b', '2024-01-02 03:04:05');
