PRAGMA journal_mode = WAL;

CREATE TABLE brand (id INTEGER PRIMARY KEY, name TEXT NOT NULL);

CREATE TABLE product (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    brand_id INTEGER NOT NULL REFERENCES brand (id),
    price REAL NOT NULL,
    stock INTEGER NOT NULL
);

CREATE TABLE review (
    id INTEGER PRIMARY KEY,
    product_id INTEGER NOT NULL REFERENCES product (id) ON DELETE CASCADE,
    stars INTEGER NOT NULL,
    comment TEXT NOT NULL
);

CREATE INDEX review_of_product ON review (product_id);
