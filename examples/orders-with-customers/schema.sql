CREATE TABLE customers (id bigint PRIMARY KEY, name text NOT NULL, country text);
CREATE TABLE orders (id integer PRIMARY KEY, customer_id integer, item text);
INSERT INTO customers VALUES (1, 'North Books', 'NO'), (2, 'Harbour Cafe', 'PT');
INSERT INTO orders VALUES (10, 1, 'shelf'), (11, 2, 'kettle'), (12, NULL, 'lamp');
